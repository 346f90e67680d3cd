import gc
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def view(
    runs: Annotated[list[Path], Argument(metavar="RUN", help="Output directories of runs.")],
    port: Annotated[
        int | None, Option(min=0, max=65535, help="On 127.0.0.1. By default 7878, or a free one.")
    ] = None,
    browser: Annotated[
        bool, Option("--open/--no-open", help="Open a browser, if there is a desktop.")
    ] = True,
    results_file: Annotated[str, Option(metavar="NAME", help="As given to the run.")] = "results.jsonl",
) -> None:
    """Browse runs and their trajectories in a local web page, also while they run."""
    import asyncio
    import webbrowser
    from contextlib import suppress

    from mimoagent.analysis.runs import open_runs
    from mimoagent.cli import console
    from mimoagent.viewer.server import serving

    async def serve() -> None:
        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):  # also where `&` has us ignore the first
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with serving(open_runs(runs, results_file), port) as url:
            console.say(f"Viewing at {url} (Ctrl-C stops it)")
            if browser and sys.stdout.isatty() and _has_desktop():
                await asyncio.to_thread(webbrowser.open, url)
            await stopped.wait()

    gc.set_threshold(500_000)  # at the default, collections take as long as reading a large run
    with suppress(KeyboardInterrupt):
        asyncio.run(serve())


def _has_desktop() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform == "darwin" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
