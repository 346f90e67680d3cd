"""How a model lays a conversation out in ids: by a renderer of `renderers`, or by its chat template.

Messages and tools arrive here escaped. Everything here blocks, so it runs in a thread.
"""

import secrets
from abc import ABC, abstractmethod
from typing import Any

from mimoagent.errors import ModelQueryError
from mimoagent.models import wire
from mimoagent.models.tokens import parsing
from mimoagent.models.tokens.config import TokenConfig
from mimoagent.models.tokens.parsing import CALL_END, Parsed
from mimoagent.models.tokens.vocabulary import Vocabulary
from mimoagent.models.transport import MALFORMED
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message

_SENTINEL = f"x{secrets.token_hex(12)}"
_QUESTION = {"role": "user", "content": "?"}


class Layout(ABC):
    stop_ids: list[int]

    def __init__(self, vocabulary: Vocabulary, config: TokenConfig) -> None:
        self.vocabulary = vocabulary
        self._config = config

    def escape(self, value: Any) -> Any:
        return self.vocabulary.escape(value)

    @abstractmethod
    def render(self, messages: list[Message], tools: list[Json]) -> list[int]:
        """A whole prompt, which ends where the reply begins."""

    @abstractmethod
    def bridge(
        self, prompt_end: list[int], sampled: list[int], messages: list[Message], tools: list[Json]
    ) -> list[int] | None:
        """What follows `sampled` in the next prompt, or None if that is not known.

        `messages` are the reply that was sampled and those after it.
        """

    def parse(self, prompt_end: list[int], sampled: list[int], tools: list[Json]) -> Parsed:
        """Here `tools` are not escaped."""
        said = sampled[:-1] if sampled and sampled[-1] in self.stop_ids else sampled
        text = self.vocabulary.escaped_text
        return parsing.parse(text(said), text(prompt_end), self._config.tool_format, tools)


class RendererLayout(Layout):
    def __init__(self, vocabulary: Vocabulary, config: TokenConfig, name: str) -> None:
        import renderers

        super().__init__(vocabulary, config)
        # Whether thinking is dropped is decided before a bridge is asked for.
        settings = type(renderers.config_from_name(name))(thinking_retention="all")
        self._renderer = renderers.create_renderer(
            vocabulary, settings, chat_template_kwargs=config.chat_template_kwargs
        )
        self.stop_ids = list(self._renderer.get_stop_token_ids())
        # This renderer has an encoder of its own, which knows no escapes and takes all content as text.
        self._needs_escapes = name != "gpt-oss"

    def escape(self, value: Any) -> Any:
        return super().escape(value) if self._needs_escapes else value

    def render(self, messages: list[Message], tools: list[Json]) -> list[int]:
        return list(self._renderer.render_ids(messages, tools=tools or None, add_generation_prompt=True))

    def bridge(
        self, prompt_end: list[int], sampled: list[int], messages: list[Message], tools: list[Json]
    ) -> list[int] | None:
        def after(reply: list[int]) -> list[int] | None:
            start = prompt_end + reply
            found = self._renderer.bridge_to_next_turn(prompt_end, reply, messages[1:], tools=tools or None)
            ids = list(found.token_ids) if found else []
            return ids[len(start) :] if ids[: len(start)] == start else None

        if (bridge := after(sampled)) is not None:
            return bridge
        # A renderer gives up on an odd reply, such as one that ends while thinking, but closes a cut one.
        bridge = after([token for token in sampled if token not in self.stop_ids])
        if bridge and sampled[-1] in self.stop_ids:
            closed = next((at + 1 for at, token in enumerate(bridge) if token in self.stop_ids), 0)
            return bridge[closed:]
        return bridge

    def parse(self, prompt_end: list[int], sampled: list[int], tools: list[Json]) -> Parsed:
        if self._config.tool_format:
            return super().parse(prompt_end, sampled, tools)
        try:
            found = self._renderer.parse_response(sampled, tools=tools or None, prompt_ids=prompt_end)
            if all(tools and call.status == "ok" for call in found.tool_calls):
                calls = [
                    parsing.checked_call(call.name, _object(call.arguments)) for call in found.tool_calls
                ]
                return Parsed(found.content, found.reasoning_content or "", calls)
        except MALFORMED:  # Its parsers trust the shape of the policy's JSON.
            pass
        plain = super().parse(prompt_end, sampled, tools)
        return Parsed(plain.text, plain.reasoning, is_malformed=bool(tools))


def _object(arguments: Any) -> Any:
    return wire.decode_strictly(arguments) if isinstance(arguments, str) else arguments


class TemplateLayout(Layout):
    """Finds a bridge by rendering the new messages after a dummy reply, and cutting where that reply ends."""

    def __init__(self, vocabulary: Vocabulary, config: TokenConfig) -> None:
        super().__init__(vocabulary, config)
        if not (config.chat_template or vocabulary.chat_template):
            raise ValueError("it has no chat template; set model.chat_template")
        after_text = self._after_reply([{"role": "assistant"}, _QUESTION], [])
        if not (after_text and after_text[0] in vocabulary.markers):
            raise ValueError("its chat template does not end the assistant's turn with a control token")
        ends = [after_text[0], vocabulary.eos_token_id]
        if config.tool_format:
            ends.append(self._end_of_calls())
        self.stop_ids = [token for token in dict.fromkeys(ends) if token is not None]

    def render(self, messages: list[Message], tools: list[Json]) -> list[int]:
        if tools and not self._config.tool_format:
            raise ModelQueryError(
                "the agent has tools, so model.tool_format must say how this model writes a call",
                cause="model_has_no_tool_format",
                fatal=True,
            )
        return self.vocabulary.encode(self._text(messages, tools))

    def bridge(
        self, prompt_end: list[int], sampled: list[int], messages: list[Message], tools: list[Json]
    ) -> list[int] | None:
        bridge = self._after_reply(messages, tools)
        return bridge[1:] if bridge and bridge[0] == sampled[-1] else bridge

    def _end_of_calls(self) -> int:
        """Also checks that the template has all that an agent with tools needs."""
        name, output = f"{_SENTINEL[::-1]}t", f"{_SENTINEL[::-1]}o"
        schema = {"type": "object", "properties": {"a": {"type": "string", "description": "a"}}}
        tools = [{"type": "function", "function": {"name": name, "description": "a", "parameters": schema}}]
        reply = {"tool_calls": [{"id": "call12345", "type": "function", "function": {"name": name}}]}
        result = {"role": "tool", "tool_call_id": "call12345", "content": output}
        if name not in self._text([_QUESTION], tools):
            raise ValueError(
                "its chat template leaves tools out; set model.chat_template to one that has them"
            )
        after = self._after_reply([reply, result], tools)
        if not (after and after[0] in self.vocabulary.markers and output in self.vocabulary.text(after)):
            raise ValueError(
                f"its chat template does not write a call that ends in {CALL_END}, then a control token, "
                "and then the result, as model.tool_format needs"
            )
        return after[0]

    def _after_reply(self, messages: list[Message], tools: list[Json]) -> list[int] | None:
        """The ids from the end-of-turn of the first message, which is a reply, to the start of the next."""
        calls = [
            {**call, "function": {"name": call["function"]["name"], "arguments": {"a": _SENTINEL}}}
            for call in messages[0].get("tool_calls") or ()
        ]
        dummy = {"role": "assistant", "content": "", "tool_calls": calls}
        dummy = dummy if calls else {"role": "assistant", "content": _SENTINEL}
        _, found, rest = self._text([_QUESTION, dummy, *messages[1:]], tools).rpartition(_SENTINEL)
        if found and calls:
            _, found, rest = rest.partition(CALL_END)
        return self.vocabulary.encode(rest.lstrip()) if found else None

    def _text(self, messages: list[Message], tools: list[Json]) -> str:
        text: str = self.vocabulary.apply_chat_template(
            messages,
            tools=tools or None,
            chat_template=self._config.chat_template,
            add_generation_prompt=True,
            tokenize=False,
            **self._config.chat_template_kwargs,
        )
        return text
