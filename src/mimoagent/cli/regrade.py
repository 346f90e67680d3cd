from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mimoagent.cli import options


def regrade(
    run: Annotated[Path, Argument(metavar="RUN", help="The run whose submissions are graded.")],
    dataset: options.Dataset,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The new run's directory.")],
    config: Annotated[
        list[str] | None,
        Option(
            "-c", "--config", metavar="FILE", help="In place of the run's own. Several are matched by name."
        ),
    ] = None,
    override_config: options.OverrideConfig = "",
    environment_class: options.EnvironmentClass = None,
    split: options.Split = "dev",
    subset: options.Subset = None,
    revision: options.Revision = None,
    shuffle: options.Shuffle = False,
    filter: options.Filter = "",
    ids: options.Ids = None,
    slice: options.Slice = "",
    skip_invalid: options.SkipInvalid = False,
    results_file: options.ResultsFile = "results.jsonl",
    workers: options.Workers = 1,
    max_starting: options.MaxStarting = None,
    max_grading: options.MaxGrading = None,
    max_sandboxes: options.MaxSandboxes = None,
    retries: options.Retries = 2,
    redo_existing: options.RedoExisting = False,
    keep_changed: options.KeepChanged = False,
) -> None:
    """Grade a run again, with other tests or rewards and no call to the policy.

    The new run has the trajectories too, so it can be exported and viewed. The same command resumes it.
    """
    from mimoagent import regrade_async
    from mimoagent.cli import console, display

    console.prepare(*config or ())
    overrides = options.overrides(None, environment_class, override_config)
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
    with display.shown(output, results_file=results_file) as show:
        work = regrade_async(
            run,
            tasks,
            output=output,
            config=[*config] if config else None,
            overrides=overrides,
            results_file=results_file,
            workers=workers,
            max_starting=max_starting,
            max_grading=max_grading,
            max_sandboxes=max_sandboxes,
            retries=retries,
            redo_existing=redo_existing,
            keep_changed=keep_changed,
            on_progress=show,
        )
        results = console.run_until_interrupted(work)
    raise Exit(int(any(result.error for result in results)))
