from typing import Annotated

from typer import Option

from mimoagent.cli import options
from mimoagent.cli.groups import with_groups


@with_groups
def gc(
    *,
    config: Annotated[
        str | None, Option("-c", "--config", metavar="FILE", help="Names the backend; without it, Docker.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List them, and remove nothing.")] = False,
    spare_kept: Annotated[
        bool, Option("--spare-kept", help="Leave the sandboxes that --keep-sandboxes has saved.")
    ] = False,
    changes: options.Changes,
) -> None:
    """Remove the sandboxes and snapshots that dead runs left behind, kept sandboxes too.

    Those of running runs, and anything that mimoagent did not start, are left alone.
    """
    from mimoagent import load_config
    from mimoagent.cli import console
    from mimoagent.rollout.config import backend_for

    console.prepare()
    console.import_beside(*filter(None, [config]))
    source = config or {"environment": {"environment_class": "docker"}}
    loaded = load_config(source, changes.overrides(), agent=False)

    async def collect() -> None:
        backend = backend_for(loaded)
        await backend.check_engine(loaded.environment)
        leftovers = await backend.leftovers(loaded.environment)
        for leftover in leftovers:
            console.say(f"{leftover.name}  (of run {leftover.run or 'unknown'})")
        if not dry_run:
            await backend.remove_leftovers(loaded.environment, leftovers)
        console.say(f"Leftover sandboxes {'found' if dry_run else 'removed'}: {len(leftovers)}")
        if kept := [] if spare_kept else await backend.kept_snapshots(loaded.environment):
            for each in kept:
                console.say(f"{each.name}  (kept by run {each.run or 'unknown'})")
                if not dry_run:
                    await backend.remove_snapshot(loaded.environment, each.id)
            console.say(f"Kept sandboxes {'found' if dry_run else 'removed'}: {len(kept)}")

    console.run_until_interrupted(collect())
