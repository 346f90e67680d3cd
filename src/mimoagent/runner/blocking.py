"""Makes a plain function of a coroutine function, for scripts and notebooks."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    def wait(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # A loop is already running, as in a notebook, and it cannot be entered twice.
            return _wait_in_thread(function(*args, **kwargs))
        return asyncio.run(function(*args, **kwargs))

    wait.__doc__, wait.__name__ = function.__doc__, function.__name__.removesuffix("_async")
    wait.__wrapped__ = function  # type: ignore[attr-defined]  # for help() and inspect.signature
    return wait


def _wait_in_thread(work: Coroutine[Any, Any, T]) -> T:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                # This matters after Ctrl-C. Leaving the block then waits for the teardown.
                loop.call_soon_threadsafe(task.cancel)
    finally:
        loop.close()
