"""A request's settings as options for the model. Only known ones go on, and the config's win."""

from collections.abc import Mapping
from typing import Any

from mimoagent.gateway.dialects.base import Request
from mimoagent.gateway.dialects.responses.tools import flat_name
from mimoagent.gateway.rules import ProtocolName, Refusal, Rules
from mimoagent.models.config import OUTPUT_LIMITS
from mimoagent.models.wire import Json, without

LABELS = ("metadata", "user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention")
"""They are for the provider's accounts and caches, and do not change a reply."""
_SAMPLING = ("temperature", "top_p", "top_k", "min_p")
_REASONING = ("reasoning", "reasoning_effort", "thinking", "enable_thinking", "chat_template_kwargs")
_STOPS = ("stop", "stop_sequences")
_FAMILIES = (OUTPUT_LIMITS, _SAMPLING, _REASONING, _STOPS)
"""A config that sets one of a family decides all of it, so that every CLI is sampled alike."""
_OURS = (
    "model",
    "stream",
    "stream_options",
    "store",
    "n",
    "cache_control",
    "client_metadata",
    "service_tier",
)
_STATEFUL = ("previous_response_id", "conversation", "prompt", "background", "container")
_PENALTIES = ("frequency_penalty", "presence_penalty", "repetition_penalty")
_SHARED = (*(key for family in _FAMILIES for key in family), *LABELS, "tool_choice", "parallel_tool_calls")
_PASSED: dict[ProtocolName, set[str]] = {
    "chat": {*_SHARED, *_PENALTIES, "seed", "logit_bias", "response_format", "verbosity"},
    "responses": {*_SHARED, "text", "include", "truncation", "max_tool_calls", "context_management"},
    "anthropic": {*_SHARED, "output_config", "output_format", "context_management"},
}

# Where each protocol keeps a setting. A dot leads into an object; the first path is the one written.
_PATHS: dict[str, dict[ProtocolName, tuple[str, ...]]] = {
    "limit": {
        "chat": ("max_completion_tokens", "max_tokens"),
        "responses": ("max_output_tokens",),
        "anthropic": ("max_tokens",),
    },
    "temperature": {"chat": ("temperature",), "responses": ("temperature",), "anthropic": ("temperature",)},
    "top_p": {"chat": ("top_p",), "responses": ("top_p",), "anthropic": ("top_p",)},
    "stop": {"chat": ("stop",), "anthropic": ("stop_sequences",)},
    "effort": {
        "chat": ("reasoning_effort",),
        "responses": ("reasoning.effort",),
        "anthropic": ("output_config.effort",),
    },
    "verbosity": {"chat": ("verbosity",), "responses": ("text.verbosity",)},
    "format": {
        "chat": ("response_format",),
        "responses": ("text.format",),
        "anthropic": ("output_config.format", "output_format"),
    },
    "parallel": {
        "chat": ("parallel_tool_calls",),
        "responses": ("parallel_tool_calls",),
        "anthropic": ("tool_choice.disable_parallel_tool_use",),
    },
}
_SHAPING = ("text", "output_config")
"""These hold the format that the CLI needs, beside settings that the config may have."""
_NESTED = ("reasoning", *_SHAPING)
_ONLY_ABOUT_THE_ANSWER = (*LABELS, "include", "reasoning.summary")
_BETAS = "anthropic-beta"
_LEAST_THINKING_BUDGET = 1024


def options_for(request: Request, headers: Mapping[str, str], rules: Rules, model_kwargs: Json) -> Json:
    settings = {key: value for key, value in request.settings.items() if value is not None}
    if stateful := [key for key in _STATEFUL if settings.get(key)]:
        raise Refusal(f"`{stateful[0]}` is not supported: every request must carry the whole conversation.")
    if settings.get("n", 1) != 1:
        raise Refusal("`n` must be 1.")
    configured = {**model_kwargs, **(model_kwargs.get("extra_body") or {})}
    decided = {*configured, *(key for family in _FAMILIES if configured.keys() & family for key in family)}
    settings = without(settings, *_OURS, *_STATEFUL, *(decided - {"tool_choice", *_SHAPING}))
    asked = _passed(settings, rules) if rules.passes_through else _translated(settings, rules)
    options = without(asked, *decided)
    options |= {
        key: {**asked[key], **configured[key]} for key in _SHAPING if key in asked and configured.get(key)
    }
    if rules.target == "anthropic":
        _reconcile_thinking(options, configured, rules)
        if rules.passes_through and _BETAS in headers:
            options["extra_headers"] = _betas(headers[_BETAS], model_kwargs.get("extra_headers") or {})
    return options


def forced_tool(settings: Json) -> str | None:
    """The tool that the reply has to call, in any of the protocols."""
    choice = settings.get("tool_choice")
    if not isinstance(choice, dict) or choice.get("type") not in ("function", "custom", "tool"):
        return None
    return flat_name(choice.get("namespace"), choice.get(choice["type"], choice)["name"])


def _passed(settings: Json, rules: Rules) -> Json:
    unknown = sorted(settings.keys() - _PASSED[rules.target])
    if unknown:
        rules.flag("dropped_option", unknown)
    return without(settings, *unknown)


def _translated(settings: Json, rules: Rules) -> Json:
    left = without(settings, "tool_choice")
    for key in _NESTED:
        if isinstance(left.get(key), dict):
            left |= {f"{key}.{inner}": value for inner, value in left.pop(key).items() if value is not None}
    options = _tool_choice(settings, rules)
    if isinstance(choice := settings.get("tool_choice"), dict):
        left |= {f"tool_choice.{key}": choice[key] for key in choice if key == "disable_parallel_tool_use"}
    for name, paths in _PATHS.items():
        for path in paths.get(rules.source, ()) if rules.target in paths else ():
            if path in left and (value := _converted(name, left.pop(path), rules)) is not None:
                outer, _, inner = paths[rules.target][0].partition(".")
                options[outer] = {**options.get(outer, {}), inner: value} if inner else value
    if rules.target == "anthropic" and "tool_choice" in options:
        kind = options["tool_choice"].setdefault("type", "auto")
        options["tool_choice"] = {"type": kind} if kind == "none" else options["tool_choice"]
    if lost := [key for key, value in without(left, *_ONLY_ABOUT_THE_ANSWER).items() if value]:
        rules.flag("dropped_option", lost)
    return options


def _converted(name: str, value: Any, rules: Rules) -> Any:
    """A setting's value in the model's protocol, or None if nothing is to be sent."""
    if name == "stop":
        return [value] if isinstance(value, str) else value
    if name == "parallel":
        is_parallel = not value if rules.source == "anthropic" else value
        return None if is_parallel else rules.target == "anthropic"
    # Other levels of effort differ from model to model, so they cannot be translated.
    if name == "effort" and value not in ("low", "medium", "high"):
        rules.flag("dropped_option", f"the reasoning effort {value}")
        return None
    return _format(value, rules) if name == "format" else value


def _format(form: Json, rules: Rules) -> Json | None:
    if form["type"] == "text":
        return None
    if form["type"] != "json_schema":
        if rules.target == "anthropic":
            raise Refusal(f"The output format {form['type']!r} has no form in the model's protocol.")
        return form
    fields = {"name": "output", **without(form.get("json_schema", form), "type")}
    by_target = {
        "chat": {"json_schema": fields},
        "responses": fields,
        "anthropic": {"schema": fields["schema"]},
    }
    return {"type": "json_schema", **by_target[rules.target]}


def _tool_choice(settings: Json, rules: Rules) -> Json:
    choice = settings.get("tool_choice", "auto")
    if name := forced_tool(settings):
        forms: dict[ProtocolName, Json] = {
            "chat": {"type": "function", "function": {"name": name}},
            "responses": {"type": "custom" if choice["type"] == "custom" else "function", "name": name},
            "anthropic": {"type": "tool", "name": name},
        }
        return {"tool_choice": forms[rules.target]}
    mode = choice["type"] if isinstance(choice, dict) else choice
    if mode == "auto":
        return {}
    if mode not in ("none", "required", "any"):
        raise Refusal(f"The tool choice {mode!r} has no form in the model's protocol.")
    if rules.target == "anthropic":
        return {"tool_choice": {"type": "none" if mode == "none" else "any"}}
    return {"tool_choice": "none" if mode == "none" else "required"}


def _reconcile_thinking(options: Json, configured: Json, rules: Rules) -> None:
    """Messages refuses some pairs of settings, and the config may have set one half and the CLI the other."""
    merged = {**options, **configured}
    thinking = merged.get("thinking") or {}
    budget, limit = thinking.get("budget_tokens", 0), merged.get("max_tokens")
    is_on = thinking.get("type", "disabled") != "disabled"
    if not is_on and "clear_thinking" in str(options.get("context_management")):
        rules.flag("dropped_option", "context_management, which needs thinking")
        del options["context_management"]
    if is_on and "thinking" in configured:
        for key in _SAMPLING:
            options.pop(key, None)
        if limit and budget >= limit and "max_tokens" in options:
            options["max_tokens"] += budget
    elif limit and budget >= limit and "max_tokens" in configured:
        rules.flag("dropped_option", "a thinking budget above the config's max_tokens")
        fits = limit // 2 >= _LEAST_THINKING_BUDGET
        options["thinking"] = {**thinking, "budget_tokens": limit // 2} if fits else {"type": "disabled"}


def _betas(asked: str, configured: Mapping[str, Any]) -> Json:
    name = next((name for name in configured if name.lower() == _BETAS), _BETAS)
    if not (asked.isascii() and asked.isprintable()):
        raise Refusal(f"The header {_BETAS} must be plain ASCII.")
    betas = f"{configured.get(name) or ''},{asked}".replace(" ", "").split(",")
    return {name: ",".join(dict.fromkeys(filter(None, betas)))}
