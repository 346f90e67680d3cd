"""Chooses the earlier results that `--redo` replaces."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence

from mimoagent.errors import InputError
from mimoagent.store.result import Result

log = logging.getLogger(__name__)
OUTDATED = "outdated"
"""The pattern for the results that a rerun had yet to replace when it stopped."""


def chosen_to_redo(
    results: Collection[Result], patterns: Sequence[str], outdated: Collection[str]
) -> set[str]:
    """Their units. A pattern must match a whole name, so that `task-1` does not cost `task-10` its result."""
    chosen, biased = set[str](), set[str]()
    for pattern in patterns:
        if pattern == OUTDATED and outdated:
            chosen.update(outdated)
            continue
        named = _named(results, pattern)
        if not named:
            raise InputError(
                f"--redo {pattern!r} matches none of the {len(results)} results of these tasks. It must "
                "match the whole of an id, a status, a stop reason or a flag, as `task-.*` or `Fail` may."
            )
        chosen |= {result.unit_id for result, _ in named}
        biased |= {result.unit_id for result, by_id in named if not by_id and result.reward is not None}
    if biased:
        log.warning(
            "--redo replaces %d graded rollouts because of how they ended. That biases the run's score.",
            len(biased),
        )
    return chosen


def _named(results: Collection[Result], pattern: str) -> list[tuple[Result, bool]]:
    """Each result that matches, and whether by its id. An id such as `a.b` stands only for itself."""
    if exact := [(result, True) for result in results if pattern in _ids(result)]:
        return exact
    try:
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
    except re.error as error:
        raise InputError(
            f"--redo {pattern!r} is no result's id, and no regular expression: {error}"
        ) from None
    return [
        (result, by_id)
        for result in results
        if (by_id := any(map(matches, _ids(result)))) or any(map(matches, _endings(result)))
    ]


def _ids(result: Result) -> tuple[str, str]:
    return result.instance_id, result.unit_id


def _endings(result: Result) -> Iterator[str]:
    status = result.exit_status
    return filter(None, [status, *status.split(" - "), result.stop_reason, result.error_cause, *result.flags])
