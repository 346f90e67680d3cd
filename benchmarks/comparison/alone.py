"""What is measured of mimoagent alone: how it bears long rollouts, large inputs and a crowd."""

import itertools
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from statistics import median, quantiles

from comparison.contenders import (
    GRADED,
    HERE,
    MIMOAGENT,
    Bench,
    Measurement,
    Workload,
    check_work,
    write_rows,
)

CROWD = Workload(1000, 10, 1000, delay=2)
MANY = 100_000


def long_rollout(bench: Bench, runs: int) -> None:
    """A step lasts from a reply to the next request; its first bytes tell working from sending."""
    for contender in ("mimoagent", "floor"):
        histories = [bench.run(contender, Workload(1, 1000, 1)).calls["rollout-0"] for _ in range(runs)]
        for label, window in (("steps 1-100", slice(0, 101)), ("steps 901-1000", slice(900, None))):
            pairs = [pair for history in histories for pair in itertools.pairwise(history[window])]
            working = median(after["began"] - before["answered"] for before, after in pairs)
            sending = median(after["received"] - after["began"] for _, after in pairs)
            print(
                f"{contender:10} {label:15} {working * 1000:5.1f} ms, and {sending * 1000:4.1f} ms of sending"
            )


def many_rows(bench: Bench, runs: int) -> None:
    for label, fields in (("plain", {}), ("graded", GRADED)):
        _many_rows(bench, runs, label, fields)


def _many_rows(bench: Bench, runs: int, label: str, fields: dict[str, object]) -> None:
    with bench.scratch() as directory:
        command = bench.command("mimoagent", Workload(1, 0, 1, delay=1), directory)
        write_rows(directory, MANY + 1, **fields)
        starts = [
            bench.measure([*command, "-o", f"new-{n}"], directory, until_called=True) for n in range(runs)
        ]
        _print_start(f"{MANY:,} {label} rows", starts)
        bench.measure([*command, "--slice", "0:1"], directory)
        subprocess.run([sys.executable, HERE / "multiply_result.py"], cwd=directory, check=True)
        resumes = []
        for _ in range(runs):
            shutil.copy(directory / "results.jsonl", directory / "run")
            resumes.append(bench.measure(command, directory))
            assert list(resumes[-1].calls) == [f"rollout-{MANY}"], "it should run the last row alone"
        _print_start("resuming their results", resumes)


def _print_start(label: str, taken: list[Measurement]) -> None:
    waits = [min(history[0]["began"] for history in m.calls.values()) - m.began for m in taken]
    print(f"{label}: first model call after {median(waits):.2f} s; {max(m.megabytes for m in taken):.0f} MB")


def lag(bench: Bench, runs: int) -> None:
    lags: list[float] = []
    for _ in range(runs):
        with bench.scratch() as directory:
            _, *arguments = bench.command("mimoagent", CROWD, directory)
            command = [sys.executable, str(HERE / "with_lag_probe.py"), *arguments]
            check_work("mimoagent", CROWD, bench.measure(command, directory).calls)
            lags += json.loads((directory / "lag.json").read_text())
    figures = {"median": median(lags), "99th percentile": quantiles(lags, n=100)[-1], "most": max(lags)}
    print("; ".join(f"{name} {seconds * 1000:.0f} ms" for name, seconds in figures.items()))


def help_text(bench: Bench, runs: int) -> None:
    with bench.scratch() as directory:
        print(f"{median(bench.measure([MIMOAGENT, '--help'], directory).seconds for _ in range(runs)):.2f} s")


MEASURES: dict[str, Callable[[Bench, int], None]] = {
    "long-rollout": long_rollout,
    "many-rows": many_rows,
    "lag": lag,
    "help": help_text,
}
