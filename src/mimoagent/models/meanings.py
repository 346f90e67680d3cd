"""What each ending of a reply and each error of an endpoint means. Servers' words are listed only here."""

import re
from enum import Enum
from typing import NamedTuple

from mimoagent.models.base import FinishReason


class Kind(Enum):
    """What went wrong. The value is the `cause` of the error that a rollout ends with."""

    # The policy's turn, which is recorded and never sampled again.
    MALFORMED_CALL = "model_call_malformed"
    # The agent compacts, or its work so far is graded.
    OVERFLOW = "context_overflow"
    # These are tried again.
    UNREACHABLE = "model_unreachable"
    NOT_FOUND = "model_not_found"
    BUSY = "model_unavailable"
    SERVER_ERROR = "model_server_error"
    BROKEN_REPLY = "model_reply_broken"
    # These end the rollout. Refusals stop the run too, while no call has succeeded.
    TOO_LARGE = "model_reply_too_large"
    FORBIDDEN = "model_forbidden"
    BAD_REQUEST = "model_request_refused"
    BAD_CONVERSATION = "model_conversation_refused"
    # These stop the run.
    BAD_KEY = "model_key_refused"
    NO_CREDIT = "model_out_of_credit"


REFUSED_REQUEST = (Kind.BAD_REQUEST.value, Kind.BAD_CONVERSATION.value)
"""The causes for which another request may well succeed."""

ENDINGS: dict[str, FinishReason | Kind] = {
    "stop": "stop",
    "tool_calls": "stop",
    "function_call": "stop",
    "completed": "stop",  # Responses
    "end_turn": "stop",  # Anthropic
    "stop_sequence": "stop",
    "tool_use": "stop",
    "eos": "stop",  # Together
    "eos_token": "stop",  # TGI
    "complete": "stop",  # Cohere
    "tool_call": "stop",
    "pause_turn": "paused",  # Anthropic
    "compaction": "paused",
    "length": "length",
    "max_tokens": "length",  # Anthropic
    "max_output_tokens": "length",  # Responses
    "max_messages": "length",
    "reasoning_deadline_exceeded": "length",
    "incomplete": "length",  # Responses, when the server gives no reason
    "repetition": "length",  # vLLM
    "content_filter": "content_filter",
    "refusal": "content_filter",  # Anthropic
    "sensitive": "content_filter",  # Z.ai
    "safety": "content_filter",  # Gemini
    "recitation": "content_filter",
    "prohibited_content": "content_filter",
    "blocklist": "content_filter",
    "spii": "content_filter",
    "error_toxic": "content_filter",  # Cohere
    "guardrail_intervened": "content_filter",  # Bedrock
    "content_filtered": "content_filter",
    "schema_enforcement_failed": "malformed",  # Anthropic
    "malformed_function_call": "malformed",  # Gemini
    "unexpected_tool_call": "malformed",
    "malformed_tool_use": "malformed",  # Bedrock
    "model_context_window_exceeded": Kind.OVERFLOW,  # Anthropic
    "model_length": Kind.OVERFLOW,  # Mistral
    # The server gave up part-way, as when it loads new weights, so the text is not the model's whole reply.
    "abort": Kind.BROKEN_REPLY,  # vLLM, SGLang
    "error": Kind.BROKEN_REPLY,
    "insufficient_system_resource": Kind.BROKEN_REPLY,  # DeepSeek
    "server_interrupted": Kind.BROKEN_REPLY,
    "network_error": Kind.BROKEN_REPLY,  # Z.ai
    "server_timeout": Kind.BROKEN_REPLY,  # Anthropic
    "failed": Kind.BROKEN_REPLY,  # Responses
    "cancelled": Kind.BROKEN_REPLY,
    "in_progress": Kind.BROKEN_REPLY,
    "queued": Kind.BROKEN_REPLY,
}
"""By the reason that a reply gives for its end, in lower case."""


class Wording(NamedTuple):
    kind: Kind
    pattern: str
    """It is searched, in any case, in the error's message followed by its `(type, code, param)`."""
    advice: str = ""


WORDINGS = (
    # These come first, because they quote the model, whose text may hold any of the later wordings.
    Wording(Kind.MALFORMED_CALL, r"error parsing tool call"),  # Ollama
    Wording(Kind.MALFORMED_CALL, r"Failed to parse tool call arguments as JSON"),  # llama.cpp
    Wording(Kind.MALFORMED_CALL, r"Failed to parse input at pos \d"),
    Wording(Kind.MALFORMED_CALL, r"\b(tool_use_failed|output_parse_failed)\b"),  # Groq
    Wording(Kind.MALFORMED_CALL, r"invalid sequence as part of ToolUse"),  # Bedrock
    Wording(Kind.OVERFLOW, r"context_length_exceeded|exceeds the context window"),  # OpenAI
    Wording(Kind.OVERFLOW, r"string_above_max_length"),
    Wording(Kind.OVERFLOW, r"input tokens exceed the configured limit"),
    Wording(Kind.OVERFLOW, r"maximum (context|prompt) length"),  # OpenAI, vLLM, SGLang, xAI
    Wording(Kind.OVERFLOW, r"(prompt|input) (is )?too long"),  # Anthropic, Bedrock, Z.ai, Ollama
    Wording(Kind.OVERFLOW, r"exceed context limit"),  # Anthropic
    Wording(Kind.OVERFLOW, r"maximum model length|exceeds? (the )?max_model_len"),  # vLLM
    Wording(Kind.OVERFLOW, r"max_tokens must be at least 1, got -"),
    Wording(Kind.OVERFLOW, r"model's context length"),  # SGLang
    Wording(Kind.OVERFLOW, r"exceeds the maximum allowed (input )?length"),  # SGLang, OpenRouter
    Wording(Kind.OVERFLOW, r"exceed_context_size_error|the (available|max) context size"),  # llama.cpp
    Wording(Kind.OVERFLOW, r"ContextWindowExceeded"),  # LiteLLM
    Wording(Kind.OVERFLOW, r"exceeded model token limit"),  # Kimi
    Wording(Kind.OVERFLOW, r"(input|prompt) token count.{0,40}exceeds"),  # Gemini, Copilot
    Wording(Kind.OVERFLOW, r"Range of input length should be"),  # DashScope
    Wording(Kind.OVERFLOW, r"Prompt exceeds max length|\(1261\)"),  # Z.ai
    Wording(Kind.OVERFLOW, r"context window exceeds limit"),  # MiniMax
    Wording(Kind.OVERFLOW, r"greater than the context length"),  # LM Studio
    Wording(Kind.OVERFLOW, r"`inputs` tokens \+ `max_new_tokens` must be"),  # TGI
    Wording(Kind.OVERFLOW, r"Current length is \d+ while limit is"),  # Cerebras
    Wording(Kind.OVERFLOW, r"`inputs` must have less than \d+ tokens"),  # TGI
    Wording(Kind.OVERFLOW, r"maximum input length is.{0,40}tokens|\btokens_limit_reached\b"),
    # These two catch the servers that say the same in other words. llama.cpp's "Context size has been
    # exceeded" must not fit: it means that other requests have filled a cache that all share.
    Wording(
        Kind.OVERFLOW, r"(exceed|longer than|too (long|large) for).{0,60}context[ _](length|window|limit)"
    ),
    Wording(Kind.OVERFLOW, r"context[ _](length|window|limit).{0,20}exceeded|maximum context limit"),
    Wording(Kind.NO_CREDIT, r"insufficient_quota|billing_hard_limit"),  # OpenAI
    Wording(Kind.NO_CREDIT, r"credit balance is too low|billing_error"),  # Anthropic
    Wording(Kind.NO_CREDIT, r"reached your specified (workspace )?API usage limits"),
    Wording(Kind.NO_CREDIT, r"enforced_spend_limit_reached"),
    Wording(Kind.NO_CREDIT, r"budget_exceeded|Budget has been exceeded"),  # LiteLLM
    Wording(Kind.NO_CREDIT, r"Key limit exceeded"),  # OpenRouter
    Wording(Kind.NO_CREDIT, r"Insufficient balance|\(1113\)"),  # Z.ai, DeepSeek
    Wording(Kind.NO_CREDIT, r"exceeded_current_quota_error"),  # Kimi
    Wording(Kind.NO_CREDIT, r"used all available credits|monthly spending limit"),  # xAI
    Wording(Kind.NO_CREDIT, r"\bArrearage\b"),  # DashScope
    Wording(Kind.BAD_REQUEST, r"No endpoints found that support the provided"),  # OpenRouter, as a 404
    Wording(
        Kind.BAD_CONVERSATION,
        r"Request too large for .{0,200}tokens per min",  # OpenAI, Groq
        "No wait can help: raise the account's limit, or lower the output limit in model.model_kwargs.",
    ),
    Wording(Kind.BAD_CONVERSATION, r"\b(bio_policy|\w{1,30}_policy_violation)\b"),  # OpenAI
    Wording(
        Kind.BAD_REQUEST,
        r"use /v1/responses|only supported in v1/responses",  # OpenAI
        "Set `model.protocol: responses`.",
    ),
)
"""The first that fits decides, whatever the status."""

STATUSES = {
    401: Kind.BAD_KEY,
    402: Kind.NO_CREDIT,
    403: Kind.FORBIDDEN,
    404: Kind.NOT_FOUND,
    405: Kind.NOT_FOUND,
    408: Kind.SERVER_ERROR,
    409: Kind.SERVER_ERROR,
    413: Kind.BAD_CONVERSATION,
    429: Kind.BUSY,
    499: Kind.SERVER_ERROR,
    501: Kind.NOT_FOUND,
    502: Kind.BUSY,
    503: Kind.BUSY,
    504: Kind.BUSY,
    529: Kind.BUSY,
}
"""For an error in none of those wordings. Any other 5xx is a server error, and any other 4xx a refusal."""

STATUSES_BY_NAME = {
    r"rate_limit|slow_down": 429,
    r"overloaded": 503,
    r"server|internal|api_error|timeout|unavailable": 500,
    r"authentication_error|invalid_api_key": 401,
    r"permission_error": 403,
    r"request_too_large": 413,
    r"^invalid_|image|_policy$|data_residency_mismatch": 400,
}
"""An error inside a reply has no status, so its code or else its type is searched for these, in order."""

ABOUT_THE_CONVERSATION = re.compile(
    r"\b(messages|input)(\.\d|\[\d)|(\b|_)image|content.?(policy|filter|management)|invalid_prompt|flagged"
    r"|_policy\b",
    re.IGNORECASE,
)
"""A refusal in these words may not hold for other rollouts."""

UNKNOWN_FIELD = re.compile(
    r"extra_forbidden|Extra inputs are not permitted|(unknown|unsupported)[ _](parameter|field|name)"
    r"|unrecognized request argument|is unsupported",
    re.IGNORECASE,
)
"""A refusal in these words names a field that the endpoint does not take."""

QUOTED_REQUEST = re.compile(r"'input': |input_value=")
"""From here on, a server that validates with Pydantic quotes the request."""

QUOTED_REPLY = re.compile(r"raw='(.*)', err=|raw='(.*)'|last read: '(.*)'|input at pos \d+: (.*)", re.DOTALL)
"""What the model wrote, in the message about a malformed call."""
