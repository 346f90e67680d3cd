"""What became of one rollout: a line of results.jsonl."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from mimoagent.trajectory.storage import FORMAT_VERSION, from_json, to_json

_FEWEST_TIMEOUTS, _SHARE_OF_TIMEOUTS = 3, 0.2


class Result(msgspec.Struct, frozen=True, kw_only=True):
    instance_id: str
    """The task."""
    model_name_or_path: str | None = None
    """The policy's name."""
    exit_status: str
    """How the agent ended, followed by ` - Pass`, ` - Fail` or ` - RewardError`."""
    unit_id: str = ""
    """The task and the rollout's number, as one name."""
    rollout: int = 0
    """Its number in its group."""
    request: int | None = None
    """In a pool's run, the group that it belongs to."""
    policy_version: int | None = None
    """In a pool's run, the oldest version of the weights that sampled its group."""
    metadata: dict[str, Any] = {}
    """In a pool's run, what the trainer said of the request, such as its step."""
    config: str = ""
    """The label of the config that made it."""
    dataset: str = ""
    """The source of the task. `run.json` has the commit of one from the hub."""
    row: dict[str, Any] = {}
    """The short fields of the task's row, such as a difficulty."""
    reward: float | None = None
    """The weighted sum of the parts. It is null unless the policy earned a grade."""
    reward_parts: dict[str, float] = {}
    """The unweighted value of each reward function that gave one, by its name."""
    passed: bool | None = None
    """Whether the part `task`, or else the reward, reaches `environment.pass_threshold`."""
    stop_reason: str | None = None
    """`finished`, `step_limit`, `token_limit`, `time_limit`, `exec_budget`, `context_overflow`,
    `empty_reply`, `output_limit` (the last reply was cut), `sequence_limit`, `content_filter`,
    `malformed_calls`, `unknown_ending`, `recalculated`, `error`, or what the agent broke."""
    error: str | None = None
    """The message of a failure, after which the rollout has to be run or graded again."""
    error_cause: str | None = None
    """A short, stable name for that failure."""
    error_category: str | None = None
    """The category of a grader's failure."""
    flags: list[str] = []
    """Names of suspicious acts and other oddities, to filter on."""
    steps: int = 0
    """The policy's model calls, those of subagents included."""
    tokens: dict[str, int] = {}
    """The policy's `input_tokens`, `output_tokens`, `cache_read_tokens` and `cache_creation_tokens`, which do
    not overlap, and their sum `total_tokens`."""
    other_tokens: dict[str, dict[str, int]] = {}
    """The same for the `judge` and the simulated `user`, where there is one."""
    seconds: dict[str, float] = {}
    """The phases `start`, `setup`, `agent` and `grade`, and their `total`, without the waits for a turn. Of
    `agent`, `model` went to model calls, and of that `waited` went to the endpoint's failures."""
    attempts: int = 1
    """How many sandboxes it took."""
    directory: str = ""
    """Where its files are, under the run directory."""
    task_digest: str = ""
    """A hash of the task, by which resume notices a changed row."""
    config_digest: str = ""
    """A hash of the settings that can change a result."""
    format_version: int = FORMAT_VERSION
    """The version of the run directory's format."""
    trajs: dict[str, Any] | None = None
    """Only in Python: the conversations, in a run that has no directory to keep them in."""
    traceback: str | None = None
    """Only in Python: that of an unforeseen error, in such a run."""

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


def with_shared_text(result: Result) -> Result:
    """An equal result, a fifth smaller: it has no copy of its own of the text that a run's results repeat."""
    unit_id = result.unit_id
    return msgspec.structs.replace(
        result,
        instance_id=unit_id if result.instance_id == unit_id else result.instance_id,
        directory=unit_id if result.directory == unit_id else result.directory,
        model_name_or_path=result.model_name_or_path and sys.intern(result.model_name_or_path),
        exit_status=sys.intern(result.exit_status),
        stop_reason=result.stop_reason and sys.intern(result.stop_reason),
        config=sys.intern(result.config),
        dataset=sys.intern(result.dataset),
        config_digest=sys.intern(result.config_digest),
    )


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
