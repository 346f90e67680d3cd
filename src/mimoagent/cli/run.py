from typing import Annotated

from typer import Exit, Option

from mimoagent.cli import options


def run(
    config: Annotated[
        list[str],
        Option("-c", "--config", metavar="FILE", help="A YAML config. With several, each rollout draws one."),
    ],
    dataset: options.Dataset = None,
    split: options.Split = "dev",
    subset: options.Subset = None,
    revision: options.Revision = None,
    shuffle: options.Shuffle = False,
    filter: options.Filter = "",
    ids: options.Ids = None,
    slice: options.Slice = "",
    skip_invalid: options.SkipInvalid = False,
    output: Annotated[str, Option("-o", "--output", metavar="DIR", help="The run directory.")] = ".",
    results_file: options.ResultsFile = "results.jsonl",
    workers: options.Workers = 1,
    max_starting: options.MaxStarting = None,
    max_grading: options.MaxGrading = None,
    max_sandboxes: options.MaxSandboxes = None,
    num_rollouts: Annotated[int, Option(min=1, help="Rollouts of each task.")] = 1,
    model: options.ModelName = None,
    environment_class: options.EnvironmentClass = None,
    override_config: options.OverrideConfig = "",
    config_seed: Annotated[int, Option(help="Seeds the draw among several configs.")] = 42,
    retries: options.Retries = 2,
    redo_existing: options.RedoExisting = False,
    keep_changed: options.KeepChanged = False,
    no_retry: Annotated[
        str, Option(metavar="A,B", help="On resume, keep the errors whose status holds one of these.")
    ] = "",
    skip_reward: Annotated[bool, Option("--skip-reward", help="Do not grade.")] = False,
    recalc_input: Annotated[
        str | None,
        Option(metavar="gt|DIR", help="Run no agent: grade the reference, or an earlier run's patches."),
    ] = None,
    ray_address: Annotated[
        str | None,
        Option(metavar="auto|local|HOST", help="Run on Ray. The workers and limits are then each actor's."),
    ] = None,
    num_actors: Annotated[int | None, Option(min=1, help="Ray actors: 8.")] = None,
    actor_num_cpus: Annotated[float | None, Option(min=0, help="CPUs that Ray reserves for each: 1.")] = None,
    log_interval: Annotated[
        float, Option(min=0, metavar="SECONDS", help="Print the progress this often; 0 is never.")
    ] = 0,
) -> None:
    """Roll an agent out on a dataset, and grade each rollout.

    Exits with 0 when every rollout has its result, 1 when some ended in an error, 2 for bad input, and 130
    when interrupted. The same command resumes the run.
    """
    from mimoagent import run_rollouts_async
    from mimoagent.cli import console, display

    console.prepare(*config)
    overrides = options.overrides(model, environment_class, override_config)
    tasks = options.select_tasks(
        dataset,
        split=split,
        subset=subset,
        revision=revision,
        shuffle=shuffle,
        filter=filter,
        ids=ids,
        slice=slice,
        skip_invalid=skip_invalid,
    )
    with display.shown(output or ".", results_file=results_file) as show:
        work = run_rollouts_async(
            [*config],
            tasks,
            overrides=overrides,
            output=output,
            results_file=results_file,
            workers=workers,
            max_starting=max_starting,
            max_grading=max_grading,
            max_sandboxes=max_sandboxes,
            num_rollouts=num_rollouts,
            retries=retries,
            config_seed=config_seed,
            redo_existing=redo_existing,
            keep_changed=keep_changed,
            no_retry=no_retry,
            skip_reward=skip_reward,
            recalc_input=recalc_input,
            ray_address=ray_address,
            num_actors=num_actors,
            actor_num_cpus=actor_num_cpus,
            on_progress=show,
        )
        results = console.run_until_interrupted(show.with_status_lines(work, log_interval))
    raise Exit(int(any(result.error for result in results)))
