"""Reasoning that is valid only where it was made.

Anthropic signs a thinking block together with the system prompt, the tools and the messages before it, and
refuses the block anywhere else. Proxies carry such blocks over the other protocols too.
"""

from typing import Any

from mimoagent.trajectory.messages import Message

_CARRIERS = ("anthropic_blocks", "thinking_blocks", "chat_fields", "responses_items")
_READABLE_COPIES = ("reasoning_content", "reasoning_field")


def without_bound_reasoning(message: Message) -> Message:
    """The message as it may follow another history than its own: the very same object, if it has none."""
    carried = {key: message[key] for key in _CARRIERS if message.get(key)}
    kept = _pruned(carried)
    if kept == carried:
        return message
    kept.get("chat_fields", {}).pop("reasoning", None)
    return {key: value for key, value in message.items() if key not in (*carried, *_READABLE_COPIES)} | kept


def _pruned(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in fields.items():
        if isinstance(value, dict):
            value = _pruned(value)
        elif isinstance(value, list):
            value = [item for item in value if not _is_bound(item)]
        if value or value == fields[key]:
            kept[key] = value
    return kept


def _is_bound(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if item.get("type") == "reasoning":  # On Responses, LiteLLM puts the blocks here as a JSON list.
        return str(item.get("encrypted_content")).startswith("[{")
    if "format" in item:  # OpenRouter names the provider that an item came from.
        return str(item["format"]).startswith("anthropic")
    # Mistral's part has the same type, but it holds a list.
    is_signed = isinstance(item.get("thinking"), str) and bool(item.get("signature"))
    return is_signed or item.get("type") == "redacted_thinking"
