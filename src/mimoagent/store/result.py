"""What became of one rollout: a line of results.jsonl."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from mimoagent.trajectory.storage import FORMAT_VERSION, from_json, to_json

_FEWEST_TIMEOUTS, _SHARE_OF_TIMEOUTS = 3, 0.2


class Result(msgspec.Struct, frozen=True, kw_only=True):
    instance_id: str
    model_name_or_path: str | None = None
    exit_status: str
    unit_id: str = ""
    rollout: int = 0
    request: int | None = None
    """In a pool's run, the group that it belongs to."""
    policy_version: int | None = None
    """In a pool's run, the oldest version of the weights that sampled its group."""
    metadata: dict[str, Any] = {}
    config: str = ""
    dataset: str = ""
    row: dict[str, Any] = {}
    """The short fields of the task's row, such as a difficulty."""
    reward: float | None = None
    """None unless the policy earned it."""
    reward_parts: dict[str, float] = {}
    """The unweighted value of each reward function that gave one, by its name."""
    passed: bool | None = None
    stop_reason: str | None = None
    error: str | None = None
    """Set when the rollout has to be run again."""
    error_cause: str | None = None
    error_category: str | None = None
    flags: list[str] = []
    steps: int = 0
    tokens: dict[str, int] = {}
    other_tokens: dict[str, dict[str, int]] = {}
    """Those of the `judge` and the simulated `user`, where there is one."""
    seconds: dict[str, float] = {}
    attempts: int = 1
    directory: str = ""
    """Where its files are, under the run directory."""
    task_digest: str = ""
    config_digest: str = ""
    format_version: int = FORMAT_VERSION
    trajs: dict[str, Any] | None = None
    """The conversations, in a run that has no directory to keep them in."""
    traceback: str | None = None
    """That of an error which nobody foresaw, likewise."""

    def __repr__(self) -> str:
        return f"Result({self.unit_id!r}, {self.exit_status!r}, reward={self.reward})"


_decode = msgspec.json.Decoder(Result).decode


def to_line(result: Result) -> str:
    fields = msgspec.structs.asdict(result)
    del fields["trajs"], fields["traceback"]
    return to_json(fields)


def from_line(line: bytes) -> Result:
    """Also reads the original's lines, which have little but a status. Raises `ValueError`."""
    if b'"format_version"' in line:
        try:  # `suppress` would add half to the time of reading a large run
            return _decode(line)
        except ValueError:
            pass
    data = from_json(line)
    if isinstance(data, dict) and "format_version" not in data:
        status, instance_id = str(data.get("exit_status")), data.get("instance_id")
        failed = re.search("error|exception", status, re.I)
        graded = not failed and status.endswith((" - Pass", " - Fail"))
        unit_id = str(data.get("unit_id", instance_id))
        data = {
            "error": status if failed else None,
            "passed": status.endswith(" - Pass") if graded else None,
            **data,
            "instance_id": str(instance_id) if isinstance(instance_id, int) else instance_id,
            "unit_id": unit_id,
            "directory": unit_id,
            "format_version": 0,
        }
    return msgspec.convert(data, Result)


def labels(result: Result, advantage: float | None) -> dict[str, Any]:
    """What each row of training data says of its rollout."""
    return {
        "reward": result.reward,
        "reward_parts": result.reward_parts,
        "advantage": advantage,
        "instance_id": result.instance_id,
        "rollout": result.rollout,
        "config": result.config,
        "dataset": result.dataset,
    }


def many_timeouts(results: Collection[Result]) -> str | None:
    """A warning if so many tests ran out of time that the policy is an unlikely cause."""
    timeouts = sum(result.stop_reason == "verifier_timeout" for result in results)
    if timeouts < _FEWEST_TIMEOUTS or timeouts < _SHARE_OF_TIMEOUTS * len(results):
        return None
    return (
        f"the tests of {timeouts} of {len(results)} rollouts ran out of time. Check that the reference "
        "passes within the limit, and lower --max-grading if the machine is busy."
    )


def mean_parts(results: Iterable[Result]) -> dict[str, float]:
    """The mean of each reward part, over the graded rollouts that have it."""
    values = defaultdict[str, list[float]](list)
    for result in results:
        for name, value in result.reward_parts.items() if result.reward is not None else ():
            values[name].append(value)
    return {name: math.fsum(values[name]) / len(values[name]) for name in sorted(values)}
