from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from mimoagent.cli import options
from mimoagent.cli.groups import with_groups


@with_groups
def doctor(
    *,
    config: options.ConfigFile,
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="Where the run will write.")
    ] = Path(),
    model: options.ModelName = None,
    changes: options.Changes,
) -> None:
    """Check a config, its backend, disk space and its model."""
    from mimoagent import load_config
    from mimoagent.cli import console
    from mimoagent.runner.doctor import examine

    console.prepare()
    console.import_beside(config)
    loaded = load_config(config, changes.overrides(model))
    console.say(f"{'ok':8}config: {config} is valid")

    async def report() -> bool:
        failed = False
        async for finding in examine(loaded, output):
            console.say(f"{finding.state:8}{finding.subject}: {finding.detail}")
            failed = failed or finding.state == "failed"
        return failed

    raise Exit(int(console.run_until_interrupted(report())))
