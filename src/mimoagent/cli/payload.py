from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mimoagent.errors import InputError


def payload(
    names: Annotated[list[str], Argument(metavar="NAME[@VERSION]", help="Agent types, such as codex.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Without it, only the cache is filled.")
    ] = None,
) -> None:
    """Install coding CLIs with their runtimes, and pack each for agent.payload_path or payload_url.

    Mirrors are taken from $NPM_REGISTRY, $PIP_INDEX_URL, $CONDA_CHANNEL and $GITHUB_BASE.
    """
    import asyncio

    from mimoagent import registry
    from mimoagent.agents.blackbox import clis, payloads
    from mimoagent.agents.blackbox.agent import CliAgent
    from mimoagent.agents.blackbox.payloads.store import pack
    from mimoagent.cli import console
    from mimoagent.config.block import parse_block
    from mimoagent.trajectory.storage import writing

    console.prepare()
    wanted = []
    for spelled in names:
        name, _, version = spelled.partition("@")
        if not issubclass(agent := registry.resolve("agent", name), CliAgent):
            raise InputError(f"{name} is not a coding CLI; choose from {', '.join(clis.NAMES)}")
        wanted.append((agent.package, parse_block(agent.Config, {"version": version or None}, spelled)))

    async def build() -> None:
        for package, config in wanted:
            built = await payloads.obtain(package, config)
            if output is None:
                console.say(str(built.directory))
                continue
            with writing(archive := output / f"{built.package.stem}.tar.gz"):
                output.mkdir(parents=True, exist_ok=True)
                sha256 = await asyncio.to_thread(pack, built.directory, archive)
            console.say(f"{sha256}  {archive}")

    console.run_until_interrupted(build())
