"""The library's entry points. The command line is their client."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from mimoagent.errors import InputError
from mimoagent.rollout.config import AGENT_BLOCKS, Config, backend_for
from mimoagent.rollout.preflight import without_invalid
from mimoagent.rollout.unit import Profile, Replay, plan_units
from mimoagent.runner.blocking import blocking
from mimoagent.runner.budget import RunBudget
from mimoagent.runner.options import RunOptions, require_at_least
from mimoagent.runner.progress import Progress
from mimoagent.runner.recalc import parse_replay, replayable
from mimoagent.runner.regrade import plan_regrade
from mimoagent.runner.run import Executor, run_units
from mimoagent.runner.sources import ConfigSource, TaskSource, as_tasks, load_configs
from mimoagent.store.layout import RESULTS_FILE
from mimoagent.store.result import Result


async def run_rollouts_async(
    config: ConfigSource | list[ConfigSource],
    tasks: TaskSource,
    *,
    overrides: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
    results_file: str = RESULTS_FILE,
    workers: int = 1,
    max_starting: int | None = None,
    max_grading: int | None = None,
    max_sandboxes: int | None = None,
    num_rollouts: int = 1,
    retries: int = 2,
    config_seed: int = 42,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    redo_existing: bool = False,
    redo: str | Sequence[str] | None = None,
    keep_changed: bool = False,
    skip_invalid: bool = False,
    no_retry: str | Sequence[str] = (),
    skip_reward: bool = False,
    keep_sandboxes: Literal["failed", "all"] | None = None,
    recalc_input: str | Path | None = None,
    ray_address: str | None = None,
    num_actors: int | None = None,
    actor_num_cpus: float | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> list[Result]:
    """Makes `num_rollouts` rollouts of each task and returns their results, in order.

    The options are those of `mimoagent run`. Without `output` nothing is written, and each result holds
    its conversations. Raises `InputError` before anything starts; a rollout's failure is in its result,
    unless every other would fail the same way. Cancelling the call removes its sandboxes. Rollouts that
    `max_tokens` or `max_cost` kept from starting have no result, so the list is then shorter.
    """
    sources = config if isinstance(config, list) else [config]
    require_at_least(1, num_rollouts=num_rollouts)
    statuses = no_retry.split(",") if isinstance(no_retry, str) else no_retry
    options = RunOptions(
        output=output,
        results_file=results_file,
        workers=workers,
        max_starting=max_starting,
        max_grading=max_grading,
        max_sandboxes=max_sandboxes,
        retries=retries,
        redo_existing=redo_existing,
        redo=[redo] if isinstance(redo, str) else redo or (),
        budget=RunBudget(max_tokens, max_cost),
        keep_changed=keep_changed,
        keep_sandboxes=keep_sandboxes,
        no_retry=[status.strip() for status in statuses if status.strip()],
        on_progress=on_progress,
    )
    execute = _executor(ray_address, num_actors, actor_num_cpus)
    replay = parse_replay(recalc_input, results_file) if recalc_input else None
    if replay and (num_rollouts > 1 or skip_reward or len(sources) > 1):
        raise InputError("--recalc-input cannot go with --num-rollouts above 1, --skip-reward or several -c")
    if replay and output is not None and replay.run == Path(output).resolve():
        raise InputError("--recalc-input would overwrite the run that it reads. Choose another -o.")
    configs = load_configs(sources, overrides, agent=replay is None)
    if keep_sandboxes:
        _check_keeping(configs.values(), replay)
    profiles = [Profile(label, config, replay, skip_reward) for label, config in configs.items()]
    loaded = as_tasks(tasks, skip_invalid=skip_invalid)
    units, skipped = without_invalid(plan_units(loaded, profiles, num_rollouts, config_seed), loaded.skipped)
    options = dataclasses.replace(options, skipped=skipped)
    return await run_units(replayable(units, replay, results_file) if replay else units, options, execute)


async def regrade_async(
    run: str | Path,
    tasks: TaskSource,
    *,
    output: str | Path | None = None,
    config: ConfigSource | list[ConfigSource] | None = None,
    overrides: Mapping[str, Any] | None = None,
    results_file: str = RESULTS_FILE,
    workers: int = 1,
    max_starting: int | None = None,
    max_grading: int | None = None,
    max_sandboxes: int | None = None,
    retries: int = 2,
    redo_existing: bool = False,
    redo: str | Sequence[str] | None = None,
    keep_changed: bool = False,
    skip_invalid: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> list[Result]:
    """Grades the saved submissions of `run` on `tasks`, with no call to the policy, and returns the results.

    The options are those of `mimoagent regrade`. Without `config`, the run's own is used.
    """
    options = RunOptions(
        output=output,
        results_file=results_file,
        workers=workers,
        max_starting=max_starting,
        max_grading=max_grading,
        max_sandboxes=max_sandboxes,
        retries=retries,
        redo_existing=redo_existing,
        redo=[redo] if isinstance(redo, str) else redo or (),
        keep_changed=keep_changed,
        on_progress=on_progress,
    )
    if output is not None and Path(run).resolve() == Path(output).resolve():
        raise InputError("regrade would overwrite the run that it reads. Choose another -o.")
    if ignored := sorted(set(overrides or ()) & set(AGENT_BLOCKS)):
        raise InputError(f"regrade runs no agent, so an override of `{ignored[0]}` would change nothing")
    sources = [] if config is None else config if isinstance(config, list) else [config]
    configs = load_configs(sources, overrides, agent=False) if sources else {}
    loaded = as_tasks(tasks, skip_invalid=skip_invalid)
    planned = plan_regrade(Path(run), results_file, loaded, configs, overrides or {})
    units, skipped = without_invalid(planned, loaded.skipped)
    return await run_units(units, dataclasses.replace(options, skipped=skipped))


def _check_keeping(configs: Iterable[Config], replay: Replay | None) -> None:
    if replay and replay.run:
        raise InputError("--keep-sandboxes cannot go with the --recalc-input of a run: no work is new")
    for config in configs:
        if backend_for(config).snapshot_seconds is None:
            raise InputError(
                f"--keep-sandboxes needs snapshots, and {config.environment.environment_class} takes none. "
                "Use docker or bubblewrap"
            )


def _executor(address: str | None, actors: int | None, cpus: float | None) -> Executor | None:
    if (address, actors, cpus) == (None, None, None):  # Most runs are spared the import.
        return None
    from mimoagent.runner.ray import Cluster, run_on

    cluster = Cluster.of(address, actors, cpus)
    return functools.partial(run_on, cluster) if cluster else None


run_rollouts = blocking(run_rollouts_async)
regrade = blocking(regrade_async)
