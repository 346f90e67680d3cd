"""How ids are stored, and which turns merge."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.trajectory.messages import Usage
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.sequences import Merges, advantages, merge
from mimoagent.trajectory.storage import to_json
from mimoagent.trajectory.tokens import CallTokens, read_calls, unpack
from tests.training.support import calls_in


def logprobs_of(sampled):
    return [-float(token % 100) for token in sampled]


def recorded(calls, recorder=None, agent="main"):
    """A segment of these `(prompt, sampled)`."""
    recorder = recorder or Recorder()
    segment = recorder.segment(agent)
    for prompt, sampled in calls:
        usage = Usage(len(prompt), len(sampled))
        tokens = segment.differ.note(CallTokens(prompt, sampled, logprobs_of(sampled)), usage)
        recorder.append(segment, {"role": "assistant"}, usage=usage.as_dict(), tokens=tokens)
    return segment


def merged(*segments):
    merges = Merges()
    return [sequence.row() for sequence in merge(segments, merges)], merges


# Packed, these ids also match each other at offsets that are no token's start.
IDS = st.lists(st.sampled_from([0, 1, 1 << 8, 1 << 16, 1 << 24, 2**32 - 1]), min_size=1, max_size=60)


@st.composite
def conversations(draw):
    """Each prompt is the call before it, maybe with some part replaced, and more."""
    calls, history = [], []
    for _ in range(draw(st.integers(1, 6))):
        for _ in range(draw(st.integers(0, 2))):
            start = draw(st.integers(0, len(history)))
            history[start : start + draw(st.integers(0, 30))] = draw(IDS)[1:]
        calls.append((history + draw(IDS), draw(IDS)))
        history = [*calls[-1][0], *calls[-1][1]]
    return calls


@given(conversations())
def test_every_sampled_token_is_given_once_in_exactly_its_context(calls):
    segment = recorded(calls)
    assert [(unpack(call.prompt), unpack(call.sampled)) for call in read_calls(segment.notes)] == calls
    rows, merges = merged(segment)
    assert calls_in(rows) == [(prompt, sampled, logprobs_of(sampled)) for prompt, sampled in calls]
    assert (merges.turns, len(rows)) == (len(calls) - 1, len(calls) - merges.merged)


def test_turns_that_extend_each_other_are_one_sequence():
    [row], merges = merged(recorded([([1, 2], [3, 4]), ([1, 2, 3, 4, 5], [6])]))
    assert row["input_ids"] == [1, 2, 3, 4, 5, 6]
    assert row["loss_mask"] == [0, 0, 1, 1, 0, 1]
    assert row["logprobs"] == [0.0, 0.0, -3.0, -4.0, 0.0, -6.0]
    assert merges == Merges(turns=1, merged=1)


@pytest.mark.parametrize(
    ("prompt", "position", "within", "was", "now"),
    [
        ([1, 2, 34, 5], 2, "reply", [3, 4], [34, 5]),  # tokenized anew
        ([1, 2, 3], 3, "reply", [4], []),
        ([1, 9, 3, 4, 5], 1, "prompt", [2, 3, 4], [9, 3, 4, 5]),  # a nonce
    ],
)
def test_any_difference_starts_a_sequence_and_is_reported(prompt, position, within, was, now):
    rows, merges = merged(recorded([([1, 2], [3, 4]), (prompt, [6])]))
    assert [row["input_ids"] for row in rows] == [[1, 2, 3, 4], [*prompt, 6]]
    assert rows[1]["loss_mask"] == [0] * len(prompt) + [1]
    where = {"segment": "main", "message": 1, "position": position, "within": within}
    assert merges == Merges(1, 0, {**where, "was": was, "now": now})


def test_an_agent_merges_across_its_segments_and_never_with_another():
    recorder = Recorder()
    first = recorded([([1], [2])], recorder)
    helper = recorded([([1, 2, 3], [4])], recorder, "helper")
    rows, _ = merged(first, helper, recorded([([1, 2, 5], [6])], recorder))
    assert [(row["agent"], row["loss_mask"]) for row in rows] == [
        ("main", [0, 1, 0, 1]),
        ("helper", [0, 0, 0, 1]),
    ]


@pytest.mark.parametrize("template", ["keeps all", "drops reasoning", "has a nonce"])
def test_stored_ids_grow_linearly_even_where_nothing_merges(template):
    def calls(steps):
        draw = random.Random(0)
        history = draw.choices(range(50_000), k=100)
        for step in range(steps):
            nonce = [step] * (1 + step % 2) if template == "has a nonce" else []
            sampled = draw.choices(range(50_000), k=30)
            yield nonce + history, sampled
            history = history + sampled[20 if template == "drops reasoning" else 0 :]
            history += draw.choices(range(50_000), k=50)

    short, long = (len(to_json(recorded(calls(steps)).notes)) for steps in (50, 500))
    assert long <= 12 * short


def test_advantages_leave_the_ungraded_out_of_the_mean():
    assert advantages([1.0, None, 0.0, 0.5]) == [0.5, None, -0.5, 0.0]
    assert advantages([0.1] * 3) == [0.0] * 3
    assert advantages([None]) == [None]
