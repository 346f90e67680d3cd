import dataclasses
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mimoagent.cli import options
from mimoagent.cli.groups import with_groups
from mimoagent.errors import InputError

_OUTPUT_LINES = 40


@with_groups
def shell(
    *,
    run: Annotated[Path | None, Argument(metavar="[RUN]", help="A run's directory.")] = None,
    unit: Annotated[
        str | None, Argument(metavar="[UNIT]", help="One of its rollouts, such as ID or ID/rollout_3.")
    ] = None,
    config: Annotated[
        str | None, Option("-c", "--config", metavar="FILE", help="A YAML config. A run has its own.")
    ] = None,
    dataset: options.Dataset = None,
    selection: options.Selection,
    changes: options.Changes,
    results_file: options.ResultsFile = "results.jsonl",
    skip_reward: Annotated[bool, Option("--skip-reward", help="Do not grade.")] = False,
) -> None:
    """Open a shell in a task's sandbox, and grade what you leave there.

    `shell RUN UNIT` opens a rollout as the agent left it: its kept sandbox, or else the task with its patch.
    `shell -c CONFIG --dataset ROWS --filter ID` opens a task as an agent would find it. Nothing is saved.
    """
    from mimoagent import load_config
    from mimoagent.cli import console
    from mimoagent.rollout.outputs import finish, verifier_output
    from mimoagent.runner.shell import config_of, find_rollout, only_task, open_shell, task_of

    console.prepare()
    console.import_beside(*filter(None, [config]))
    given = load_config(config, changes.overrides(), agent=False) if config else None
    if run and unit:
        saved = find_rollout(run, unit, results_file)
        loaded, name = given or config_of(saved, changes.overrides()), saved.result.instance_id
        if selection.filter or (not dataset and selection != options.Selection()):
            raise InputError("UNIT names the task, so leave out the flags that select tasks")
        own = dataclasses.replace(selection, filter=re.escape(name) + r"\Z")
        task = own.tasks_of(dataset)[0] if dataset else task_of(saved)
    elif given and not run:
        saved, loaded, task = None, given, only_task(selection.tasks_of(dataset), selection.filter)
    else:
        raise InputError("give either RUN and UNIT, or -c CONFIG --dataset ROWS --filter ID")

    made = console.run_until_interrupted(
        open_shell(loaded, task, saved, console.say, skip_reward=skip_reward)
    )
    result = finish(made)
    if result.error:
        console.complain(f"error: {result.error}")
        raise Exit(1)
    if result.reward is not None:
        console.say("\n".join(made.folder.mask(verifier_output(made)).splitlines()[-_OUTPUT_LINES:]))
        flags = f"  (flags: {', '.join(result.flags)})" if result.flags else ""
        console.say(f"{'Pass' if result.passed else 'Fail'}: reward {result.reward:g}{flags}")
