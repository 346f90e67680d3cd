from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mimoagent.cli import options
from mimoagent.cli.groups import with_groups


@with_groups
def regrade(
    *,
    run: Annotated[Path, Argument(metavar="RUN", help="The run whose submissions are graded.")],
    dataset: options.Dataset,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The new run's directory.")],
    config: Annotated[
        list[str] | None,
        Option(
            "-c", "--config", metavar="FILE", help="In place of the run's own. Several are matched by name."
        ),
    ] = None,
    changes: options.Changes,
    selection: options.Selection,
    resuming: options.Resuming,
    scheduling: options.Scheduling,
) -> None:
    """Grade a run again, with other tests or rewards and no call to the policy.

    The new run has the trajectories too, so it can be exported and viewed. The same command resumes it.
    """
    from mimoagent import regrade_async
    from mimoagent.cli import console, display

    console.prepare()
    console.import_beside(*config or ())
    overrides = changes.overrides()
    tasks = selection.tasks_of(dataset)
    with display.shown(output, results_file=resuming.results_file) as show:
        work = regrade_async(
            run,
            tasks,
            output=output,
            config=[*config] if config else None,
            overrides=overrides,
            **vars(resuming),
            **vars(scheduling),
            on_progress=show,
        )
        console.run_until_interrupted(work)
    raise Exit(show.exit_code)
