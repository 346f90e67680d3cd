from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from mimoagent.cli import options
from mimoagent.cli.groups import with_groups


@with_groups
def validate(
    *,
    config: options.ConfigFile,
    dataset: options.Dataset,
    repeats: Annotated[int, Option(min=1, help="Gradings of each kind; two or more find flaky tasks.")] = 1,
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="DIR", help="Gets valid_ids.txt, validation.jsonl and the logs."),
    ] = Path("outputs/validate"),
    selection: options.Selection,
    scheduling: options.Scheduling,
    changes: options.Changes,
) -> None:
    """Find the broken, trivial, flaky and leaky tasks of a dataset.

    Grades each task with its reference and untouched, and lists the ids worth training on. No agent runs.
    """
    from mimoagent import load_config
    from mimoagent.cli import console, display
    from mimoagent.runner import validation
    from mimoagent.runner.options import RunOptions
    from mimoagent.trajectory.storage import Folder, to_json

    console.prepare()
    console.import_beside(config)
    loaded = load_config(config, changes.overrides(), agent=False)
    tasks = selection.tasks_of(dataset)
    with display.shown(output, summary=False) as show:
        settings = RunOptions(
            output=output / "gradings",
            **vars(scheduling),
            on_progress=show,
        )
        findings = console.run_until_interrupted(validation.validate(loaded, tasks, repeats, settings))

    worthy = [finding.instance_id for finding in findings if finding.verdict in validation.WORTH_TRAINING_ON]
    Folder(output).write("validation.jsonl", "".join(to_json(finding) + "\n" for finding in findings))
    Folder(output).write("valid_ids.txt", "".join(f"{instance_id}\n" for instance_id in worthy))
    console.say()
    for finding in findings:
        if finding.verdict not in validation.WORTH_TRAINING_ON:
            console.say(f"{finding.verdict:8} {finding.instance_id}: {finding.reason}")
    counts = Counter(finding.verdict for finding in findings)
    console.say(", ".join(f"{number} {verdict}" for verdict, number in counts.most_common()))
    console.say(f"To run the {len(worthy)} worth training on, add: --ids {output / 'valid_ids.txt'}")
    raise Exit(int("error" in counts))
