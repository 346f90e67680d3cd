from typing import Annotated, Literal

from typer import Exit, Option

from mimoagent.cli import options
from mimoagent.cli.groups import with_groups


@with_groups
def run(
    *,
    config: Annotated[
        list[str],
        Option("-c", "--config", metavar="FILE", help="A YAML config. With several, each rollout draws one."),
    ],
    dataset: options.Dataset = None,
    selection: options.Selection,
    output: Annotated[str, Option("-o", "--output", metavar="DIR", help="The run directory.")] = ".",
    resuming: options.Resuming,
    scheduling: options.Scheduling,
    num_rollouts: Annotated[int, Option(min=1, help="Rollouts of each task.")] = 1,
    max_cost: Annotated[
        float | None,
        Option(
            metavar="DOLLARS", help="Start no more rollouts once the run has cost this. Needs model.prices."
        ),
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=1, help="Start no more rollouts once the whole run has used so many tokens.")
    ] = None,
    model: options.ModelName = None,
    changes: options.Changes,
    config_seed: Annotated[int, Option(help="Seeds the draw among several configs.")] = 42,
    no_retry: Annotated[
        str, Option(metavar="A,B", help="On resume, keep the errors whose status holds one of these.")
    ] = "",
    skip_reward: Annotated[bool, Option("--skip-reward", help="Do not grade.")] = False,
    keep_sandboxes: Annotated[
        Literal["failed", "all"] | None,
        Option(help="Save the files that the agent left, for `shell` and `regrade`, until `gc`."),
    ] = None,
    recalc_input: Annotated[
        str | None,
        Option(metavar="gt|DIR", help="Run no agent: grade the reference, or an earlier run's patches."),
    ] = None,
    on_ray: options.OnRay,
    log_interval: Annotated[
        float, Option(min=0, metavar="SECONDS", help="Print the progress this often; 0 is never.")
    ] = 0,
) -> None:
    """Roll an agent out on a dataset, and grade each rollout.

    Exits with 0 when every rollout has its result, 1 when some ended in an error or a budget ran out, 2 for
    bad input, and 130 when interrupted. The same command resumes the run.
    """
    from mimoagent.cli.preload import importing_aiohttp

    with importing_aiohttp():
        from mimoagent import run_rollouts_async
        from mimoagent.cli import console, display

    console.prepare()
    console.import_beside(*config)
    overrides = changes.overrides(model)
    tasks = selection.tasks_of(dataset)
    with display.shown(output or ".", results_file=resuming.results_file) as show:
        work = run_rollouts_async(
            [*config],
            tasks,
            overrides=overrides,
            output=output,
            **vars(resuming),
            **vars(scheduling),
            num_rollouts=num_rollouts,
            max_cost=max_cost,
            max_tokens=max_tokens,
            config_seed=config_seed,
            no_retry=no_retry,
            skip_reward=skip_reward,
            keep_sandboxes=keep_sandboxes,
            recalc_input=recalc_input,
            **vars(on_ray),
            on_progress=show,
        )
        console.run_until_interrupted(show.with_status_lines(work, log_interval))
    raise Exit(show.exit_code)
