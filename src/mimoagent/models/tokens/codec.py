"""Stored messages to ids, and sampled ids to a message. Everything here blocks, so it runs in a thread."""

import copy
from array import array
from collections.abc import Sequence

from mimoagent.config import extras
from mimoagent.errors import InputError, MimoagentError, ModelQueryError
from mimoagent.models import wire
from mimoagent.models.calls import arguments_object, as_function, note_for, parts_of
from mimoagent.models.tokens.config import Given, TokenConfig
from mimoagent.models.tokens.conversations import Turn
from mimoagent.models.tokens.layouts import Layout, RendererLayout, TemplateLayout
from mimoagent.models.tokens.parsing import Parsed
from mimoagent.models.tokens.vocabulary import Vocabulary
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, ToolSchema

_PROMPT_END = 64
"""This many ids hold the header of a reply, which is all that parsing and bridging need of a prompt."""


class Codec:
    def __init__(self, config: TokenConfig) -> None:
        """Loads the tokenizer. Raises `InputError` if it cannot serve."""
        self._keeps_thinking = config.keep_thinking
        try:
            self._layout = _load(config)
        except MimoagentError:
            raise
        except Exception as error:  # The hub, Jinja and `renderers` each raise their own.
            raise InputError(f"model.tokenizer {config.tokenizer} cannot be used: {error}") from error
        self.stop_ids = tuple(self._layout.stop_ids)

    def prompt(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema], earlier: Turn | None
    ) -> tuple["array[int]", bool]:
        """The ids to continue, and whether they extend those of `earlier`."""
        try:
            offered = self._layout.escape(_functions(tools))
            if earlier and not self._drops_thinking(messages, earlier):
                ids, start = earlier.ids(), earlier.prompt_length
                prompt_end, sampled = ids[max(start - _PROMPT_END, 0) : start].tolist(), ids[start:].tolist()
                new = self._prepared(messages[earlier.message_count - 1 :])
                if bridge := self._layout.bridge(prompt_end, sampled, new, offered):
                    ids.extend(bridge)
                    return ids, True
            shown = messages if self._keeps_thinking else _without_earlier_thinking(messages)
            return array("I", self._layout.render(self._prepared(shown), offered)), False
        except MimoagentError:
            raise
        except Exception as error:  # A template can raise anything.
            message = f"the conversation cannot be rendered: {type(error).__name__}: {error}"
            raise ModelQueryError(message, cause="model_conversation_refused") from error

    def parse(
        self, prompt: Sequence[int], sampled: Sequence[int], tools: Sequence[ToolSchema], *, stopped: bool
    ) -> Parsed:
        ids = list(sampled)
        if stopped and ids[-1] in self._layout.vocabulary.special.difference(self.stop_ids):
            ids.pop()  # An engine may also stop at an end token that the template does not use.
        return self._layout.parse(list(prompt[-_PROMPT_END:]), ids, _functions(tools))

    def _drops_thinking(self, messages: Sequence[Message], earlier: Turn) -> bool:
        """Whether earlier thinking has to be dropped, because a new user message follows it."""
        count = earlier.message_count
        if self._keeps_thinking or not any(message["role"] == "user" for message in messages[count:]):
            return False
        since = _last_question(messages[:count])
        return any(message.get("reasoning_content") for message in messages[since:count])

    def _prepared(self, messages: Sequence[Message]) -> list[Message]:
        prepared, names = [], dict[str | None, str]()
        for message in map(_plain, messages):
            names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
            # Some models write the tool's name above its result, and a bridge cannot look back for it.
            if name := names.get(message.get("tool_call_id")):
                message.setdefault("name", name)
            prepared.append(self._layout.escape(wire.encodable(message)))
        return prepared


def _load(config: TokenConfig) -> Layout:
    with extras.required("tokens", "`protocol: tokens`"):
        import transformers  # noqa: F401  (`renderers` would import it only later)
        from renderers.base import MODEL_RENDERER_MAP, load_tokenizer

    given = config.tokenizer
    # A tokenizer keeps the padding of its last call, so threads cannot share one with a trainer.
    tokenizer = copy.deepcopy(given.value) if isinstance(given, Given) else load_tokenizer(given)
    vocabulary = Vocabulary(tokenizer)
    name = config.renderer or MODEL_RENDERER_MAP.get(tokenizer.name_or_path)
    if name and not config.chat_template:
        return RendererLayout(vocabulary, config, name)
    return TemplateLayout(vocabulary, config)


def _functions(tools: Sequence[ToolSchema]) -> list[Json]:
    return [wire.encodable({"type": "function", "function": as_function(tool)}) for tool in tools]


def _plain(message: Message) -> Message:
    """A message as chat templates take it: with one text, and with arguments as objects."""
    texts = (part["text"] if part.get("type") == "text" else note_for(part) for part in parts_of(message))
    plain = {
        "role": "system" if message["role"] == "developer" else message["role"],
        "content": "\n".join(texts),
    }
    plain |= {key: message[key] for key in ("name", "tool_call_id", "reasoning_content") if message.get(key)}
    if calls := message.get("tool_calls"):
        plain["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["function"]["name"], "arguments": arguments_object(call)},
            }
            for call in calls
        ]
    return plain


def _last_question(messages: Sequence[Message]) -> int:
    return next((at for at in reversed(range(len(messages))) if messages[at]["role"] == "user"), 0)


def _without_earlier_thinking(messages: Sequence[Message]) -> list[Message]:
    last = _last_question(messages)
    return [*({**message, "reasoning_content": ""} for message in messages[:last]), *messages[last:]]
