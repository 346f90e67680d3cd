"""The ids behind each reply of a rollout, so that a request that goes on from a reply can extend them."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mimoagent.trajectory.messages import Message, ToolSchema


@dataclass(slots=True)
class _Conversation:
    """A history that only grows, so all its turns share one copy of it."""

    tools: list[ToolSchema]
    messages: list[Message]
    ids: "array[int]"


@dataclass(frozen=True, slots=True)
class Turn:
    """A conversation up to and including one reply."""

    conversation: _Conversation
    message_count: int
    prompt_length: int
    length: int

    @property
    def reply(self) -> Message:
        return self.conversation.messages[self.message_count - 1]

    def ids(self) -> "array[int]":
        """A copy of the prompt and the sampled ids."""
        return self.conversation.ids[: self.length]


class Conversations:
    def __init__(self) -> None:
        self._by_message_count: defaultdict[int, list[Turn]] = defaultdict(list)

    def continued_by(self, messages: list[Message], tools: Sequence[ToolSchema]) -> Turn | None:
        """The turn that gave the last reply in `messages`, if nothing before it has changed."""
        replies = (at for at in reversed(range(len(messages))) if messages[at]["role"] == "assistant")
        count = next(replies, -1) + 1
        turns = [
            turn
            for turn in self._by_message_count.get(count, ())
            if turn.conversation.messages[:count] == messages[:count]
            and turn.conversation.tools == list(tools)
        ]
        # Two samples can have the same text and different ids.
        same = (turn for turn in turns if turn.reply is messages[count - 1])
        return next(same, turns[-1] if turns else None)

    def add(
        self,
        extended: Turn | None,
        messages: list[Message],
        tools: Sequence[ToolSchema],
        prompt: "array[int]",
        sampled: "array[int]",
    ) -> None:
        """`messages` end with the new reply. `extended` is the turn whose ids the prompt begins with."""
        if extended and extended.message_count == len(extended.conversation.messages):
            conversation = extended.conversation
        else:
            conversation = _Conversation(list(tools), [], array("I"))
        conversation.messages += messages[len(conversation.messages) :]
        conversation.ids += prompt[len(conversation.ids) :] + sampled
        turn = Turn(conversation, len(messages), len(prompt), len(conversation.ids))
        self._by_message_count[len(messages)].append(turn)
