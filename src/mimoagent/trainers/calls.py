"""For a trainer that wants each call back as its engine gave it, and joins them into sequences itself."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

import xxhash

from mimoagent.trainers.rollouts import Outcome

T = TypeVar("T")


class Calls(Generic[T]):
    """Finds calls by their ids, so those of a failed attempt are passed over, and agents do not mix."""

    def __init__(self) -> None:
        self._by_ids = defaultdict[tuple[int, bytes], list[T]](list)

    def add(self, prompt: Sequence[int], sampled: Sequence[int], call: T) -> None:
        digest = xxhash.xxh3_128_digest(array("I", prompt) + array("I", sampled))
        self._by_ids[len(sampled), digest].append(call)

    def take(self, outcome: Outcome) -> Iterator[T]:
        """The calls behind the rollout's sequences, one sequence after another."""
        for sequence in outcome.sequences:
            so_far, ids = xxhash.xxh3_128(array("I", sequence.prompt)), iter(sequence.response)
            for is_reply, run in itertools.groupby(sequence.mask):
                piece = array("I", itertools.islice(ids, len(list(run))))
                so_far.update(piece)
                if is_reply:
                    yield self._by_ids[len(piece), so_far.digest()].pop()
