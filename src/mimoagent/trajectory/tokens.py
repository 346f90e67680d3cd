"""The token ids of a model call, stored as their difference from the segment's call before it.

A stored prompt is a list of pieces: `[start, end]` is a slice of the earlier call's prompt and sampled
tokens, and a string is new ids. Numbers are kept as text, which takes a sixth of a list's memory and one
line of traj.json. Here ids are packed as bytes, so that long prompts compare and copy at memory speed.
"""

import logging
import math
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mimoagent.trajectory.messages import Usage

log = logging.getLogger(__name__)

WIDTH = array("I").itemsize
_ANCHOR = 16 * WIDTH
"""After a difference, a match of this many bytes shows where the prompts agree again."""
_NO_LOGPROB = -9999.0  # vLLM writes this for a logprob that is missing or infinite.

Versions = tuple[int, int]
"""The oldest and the newest version of the policy's weights that sampled something."""


@dataclass(frozen=True, slots=True)
class CallTokens:
    """What the engine read and sampled. If that is not known exactly, there is only an `error`."""

    prompt: Sequence[int] = ()
    sampled: Sequence[int] = ()
    logprobs: Sequence[float] = ()
    error: str = ""
    policy_versions: Versions | None = None
    """None where nobody counts versions. A sequence takes that as version 0."""

    def fault(self, usage: Usage) -> str:
        """Why these cannot be the tokens of a call with that usage, if they cannot."""
        for name, found, counted in [
            ("prompt ids", self.prompt, usage.total_tokens - usage.output_tokens),
            ("sampled ids", self.sampled, usage.output_tokens),
            ("logprobs", self.logprobs, usage.output_tokens),
        ]:
            if len(found) != counted or not counted:
                return f"there are {len(found)} {name}, but the usage counts {counted}"
        if not all(math.isfinite(logprob) and logprob > _NO_LOGPROB for logprob in self.logprobs):
            return "a sampled token has no finite logprob"
        return ""


@dataclass(frozen=True, slots=True)
class PackedCall:
    message: int
    """The reply's index in its segment."""
    prompt: bytes
    sampled: bytes
    logprobs: list[float]
    policy_versions: Versions = (0, 0)


@dataclass(slots=True)
class TokenDiffer:
    """Turns the calls of one segment into the `tokens` of their notes."""

    _earlier: bytes = b""

    def note(self, call: CallTokens, usage: Usage) -> dict[str, Any]:
        if error := call.error or call.fault(usage):
            log.warning("A call's tokens cannot be trained on: %s", error)
            return {"error": error}
        prompt = pack(call.prompt)
        pieces = list(_pieces(self._earlier, prompt))
        self._earlier = prompt + pack(call.sampled)
        versions = {"policy_versions": list(call.policy_versions)} if call.policy_versions else {}
        return {
            "prompt": pieces,
            "sampled": _text(call.sampled),
            "logprobs": _text(call.logprobs),
            **versions,
        }


def read_calls(notes: Iterable[Mapping[str, Any]]) -> Iterator[PackedCall]:
    """The calls of one segment that have ids. Raises `ValueError` if the notes were damaged."""
    earlier = b""
    for index, note in enumerate(notes):
        stored = note.get("tokens")
        if not stored or "error" in stored:
            continue
        prompt = b"".join(_read_piece(piece, earlier) for piece in stored["prompt"])
        sampled, logprobs = _read_ids(stored["sampled"]), list(map(float, stored["logprobs"].split()))
        lengths = (len(sampled) // WIDTH, len(logprobs), (len(prompt) + len(sampled)) // WIDTH)
        usage = note["usage"]
        if lengths != (usage["output_tokens"], usage["output_tokens"], sum(usage.values())):
            raise ValueError(f"the token ids of message {index} disagree with its usage")
        yield PackedCall(index, prompt, sampled, logprobs, span(stored.get("policy_versions", [0])))
        earlier = prompt + sampled


def span(versions: Sequence[int]) -> Versions:
    return min(versions), max(versions)


def pack(ids: Iterable[int]) -> bytes:
    return array("I", ids).tobytes()


def unpack(packed: bytes) -> list[int]:
    return array("I", packed).tolist()


def shared_start(first: bytes, second: bytes) -> int:
    """How many bytes of whole tokens both begin with."""
    if second.startswith(first):
        return len(first)
    low, high = 0, min(len(first), len(second)) // WIDTH
    while low < high:
        middle = (low + high + 1) // 2
        if second.startswith(first[low * WIDTH : middle * WIDTH], low * WIDTH):
            low = middle
        else:
            high = middle - 1
    return low * WIDTH


def _pieces(earlier: bytes, prompt: bytes) -> Iterator[list[int] | str]:
    """Goes on past a difference, since a template may change its first lines at every call."""
    done = used = shared_start(earlier, prompt)
    if done:
        yield [0, done // WIDTH]
    at = done
    while at + _ANCHOR <= len(prompt) and used + _ANCHOR <= len(earlier):
        start = earlier.find(prompt[at : at + _ANCHOR], used)
        if start < 0 or start % WIDTH:
            at += _ANCHOR
            continue
        if at > done:
            yield _text(unpack(prompt[done:at]))
        size = shared_start(earlier[start:], prompt[at:])
        yield [start // WIDTH, (start + size) // WIDTH]
        done = at = at + size
        used = start + size
    if done < len(prompt):
        yield _text(unpack(prompt[done:]))


def _read_piece(piece: list[int] | str, earlier: bytes) -> bytes:
    return _read_ids(piece) if isinstance(piece, str) else earlier[piece[0] * WIDTH : piece[1] * WIDTH]


def _read_ids(text: str) -> bytes:
    return pack(map(int, text.split()))


def _text(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))
