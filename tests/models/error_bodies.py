"""Providers' errors, as their docs, sources and users' reports give them, by what each means."""

import json


def openai(message, code=None, kind="invalid_request_error", **fields):
    return {"error": {"message": message, "type": kind, "param": None, "code": code, **fields}}


def anthropic(message, kind="invalid_request_error", **fields):
    return {"type": "error", "error": {"type": kind, "message": message, **fields}}


def plain(message, **fields):
    return {"error": {"message": message, **fields}}


def relayed(body):
    """As OpenRouter passes it on."""
    return plain(
        "Provider returned error", code=400, metadata={"raw": json.dumps(body), "provider_name": "X"}
    )


def failed(code):
    """A whole reply of Responses."""
    return {"status": "failed", "output": [], "error": {"code": code, "message": "It failed."}}


BROKEN_CALL = '{"command": "grep insufficient_quota log # prompt is too long'

# Each is a status and a body.
MALFORMED_CALLS = {
    "ollama": (
        500,
        openai(f"error parsing tool call: raw='{BROKEN_CALL}', err=unexpected end", kind="api_error"),
    ),
    "llamacpp-arguments": (
        500,
        plain(f"Failed to parse tool call arguments as JSON: [json.exception] last read: '{BROKEN_CALL}'"),
    ),
    "llamacpp-reply": (500, plain(f"Failed to parse input at pos 12: {BROKEN_CALL}", type="server_error")),
    "groq": (400, openai("Failed to call a function.", "tool_use_failed", failed_generation=BROKEN_CALL)),
    "groq-output": (400, openai("Parsing failed.", "output_parse_failed", failed_generation=BROKEN_CALL)),
    "groq-relayed": (400, relayed(openai("Failed.", "tool_use_failed", failed_generation=BROKEN_CALL))),
}
UNQUOTED_CALL = (424, {"message": "Model produced invalid sequence as part of ToolUse."})
OVERFLOWS = {
    "openai": (
        400,
        openai("Your input exceeds the context window of this model.", "context_length_exceeded"),
    ),
    "openai-string": (
        400,
        openai("Invalid 'messages[2].content': string too long.", "string_above_max_length"),
    ),
    "openai-limit": (400, openai("Input tokens exceed the configured limit of 272000 tokens.")),
    "anthropic": (400, anthropic("prompt is too long: 210000 tokens > 200000 maximum")),
    "anthropic-output": (400, anthropic("input length and `max_tokens` exceed context limit: 9 + 9 > 10")),
    "vllm": (400, plain("The decoder prompt (length 5000) is longer than the maximum model length of 4096.")),
    "vllm-output": (400, {"object": "error", "message": "max_tokens must be at least 1, got -12."}),
    "sglang": (400, {"message": "The input (5000 tokens) is longer than the model's context length (4096)."}),
    "sglang-input": (
        400,
        {"detail": "Input length (5000 tokens) exceeds the maximum allowed length (4090)."},
    ),
    "sglang-output": (400, plain("Requested token count exceeds the model's maximum context length.")),
    "llamacpp": (500, plain("request (8010 tokens) exceeds the available context size (4096 tokens)")),
    "litellm": (400, plain("litellm.ContextWindowExceededError: litellm.BadRequestError", code="400")),
    "kimi": (400, plain("Invalid request: Your request exceeded model token limit: 262144")),
    "gemini": (400, [plain("The input token count (1196265) exceeds the maximum number of tokens allowed")]),
    "xai": (400, {"error": "This model's maximum prompt length is 9 but the request contains 10 tokens."}),
    "dashscope": (400, openai("Range of input length should be [1, 129024]", "invalid_parameter_error")),
    "zai": (400, plain("Prompt too long", code="1261")),
    "zai-other": (400, plain("Prompt exceeds max length", code="1261")),
    "minimax": (400, anthropic("invalid params, context window exceeds limit")),
    "ollama": (400, openai("prompt too long; exceeded max context length by 12 tokens")),
    "lmstudio": (
        400,
        {"error": "The number of tokens to keep from the initial prompt is greater than the context length"},
    ),
    "copilot": (400, plain("prompt token count of 131835 exceeds the limit of 128000")),
    "tgi": (422, {"error": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096."}),
    "openrouter": (400, plain("Input length 9 exceeds the maximum allowed input length of 8 tokens.")),
    "cerebras": (400, {"message": "Please reduce the length. Current length is 9000 while limit is 8192"}),
    "tgi-input": (422, {"error": "Input validation error: `inputs` must have less than 4096 tokens."}),
    "github": (413, plain("Request body too large for gpt-4o model.", code="tokens_limit_reached")),
    "input-length": (400, plain("The maximum input length is 8192 tokens.")),
    "context-limit": (400, plain("The prompt is over the model's maximum context limit.")),
    "other-words": (400, plain("Your 9000 tokens exceed this deployment's context window")),
    "other-order": (500, plain("Context length exceeded")),
    "ending-as-a-code": (400, plain("No.", code="model_context_window_exceeded")),
    "relayed": (400, relayed(anthropic("prompt is too long: 210000 tokens > 200000 maximum"))),
}
SPENT_BUDGETS = {
    "openai": (429, openai("You exceeded your current quota.", "insufficient_quota", "insufficient_quota")),
    "anthropic-credit": (400, anthropic("Your credit balance is too low to access the Anthropic API.")),
    "anthropic-limit": (400, anthropic("You have reached your specified API usage limits.")),
    "anthropic-workspace": (400, anthropic("You have reached your specified workspace API usage limits.")),
    "anthropic-enforced": (
        429,
        anthropic("No more.", "rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
    ),
    "litellm": (
        422,
        openai("Budget has been exceeded! Current cost: 2, Max budget: 1", "422", "budget_exceeded"),
    ),
    "openrouter": (403, plain("Key limit exceeded (total limit)", code=403)),
    "zai": (429, plain("Insufficient balance or no resource package. Please recharge.", code="1113")),
    "kimi": (429, plain("Your account is suspended.", type="exceeded_current_quota_error")),
    "xai": (429, {"error": "Your team has either used all available credits or reached its limit."}),
    "dashscope": (
        400,
        openai("Access denied, please make sure your account is in good standing.", "Arrearage"),
    ),
    "by-status": (402, plain("Payment required")),
}
ERRORS_OF_ONE_ROLLOUT = {
    "tokens-per-minute": (
        429,
        openai(
            "Request too large for gpt-5 in organization org-x on tokens per min (TPM): "
            "Limit 30000, Requested 41000.",
            "rate_limit_exceeded",
            "tokens",
        ),
    ),
    "no-endpoint": (
        404,
        plain("No endpoints found that support the provided 'tool_choice' value.", code=404),
    ),
    "bio-policy": (200, failed("bio_policy")),
    "misalignment": (200, failed("misalignment_policy_violation")),
    "image": (200, failed("invalid_image")),
    "residency": (200, failed("data_residency_mismatch")),
    "a-new-code": (200, failed("something_new")),
    "too-large": (200, anthropic("Request exceeds the maximum size", "request_too_large")),
    "forbidden": (200, anthropic("Not allowed.", "permission_error")),
    "quoted-request": (
        400,
        plain("[{'msg': 'Bad.', 'input': 'is it insufficient_quota? prompt is too long'}]"),
    ),
}
PASSING_ERRORS = {
    "server": (200, failed("server_error")),
    "rate": (200, failed("rate_limit_exceeded")),
    "timeout": (200, failed("vector_store_timeout")),
    "overloaded": (200, anthropic("Overloaded", "overloaded_error")),
    "shared-cache": (500, plain("Context size has been exceeded.", type="server_error")),
    "nameless": (200, {"error": "the upstream is away"}),
    "busy": (429, openai("Rate limit reached for gpt-5 on tokens per min (TPM)", "rate_limit_exceeded")),
}
WRONG_PROTOCOL = openai(
    "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    param="reasoning_effort",
)
