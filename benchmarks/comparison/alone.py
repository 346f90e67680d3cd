"""What is measured of mimoagent alone: how it bears long rollouts, large inputs and a crowd."""

import dataclasses
import itertools
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles

from comparison.bench import Bench, Measurement, check_work
from comparison.contenders import GRADED, HERE, Workload, write_rows

CROWD = Workload(1000, 10, 1000, delay=2)
MANY = 100_000


def long_rollout(bench: Bench, runs: int) -> None:
    """A step lasts from a reply to the next request; its first bytes tell working from sending."""
    taken: dict[str, list[Measurement]] = {contender: [] for contender in (*bench.versions, "floor")}
    for _, contender in itertools.product(range(runs), taken):
        taken[contender].append(bench.run(contender, Workload(1, 1000, 1)))
    for contender, measurements in taken.items():
        histories = [measurement.calls["rollout-0"] for measurement in measurements]
        for label, window in (("steps 1-100", slice(0, 101)), ("steps 901-1000", slice(900, None))):
            pairs = [pair for history in histories for pair in itertools.pairwise(history[window])]
            working = median(after["began"] - before["answered"] for before, after in pairs)
            sending = median(after["received"] - after["began"] for _, after in pairs)
            print(
                f"{contender:10} {label:15} {working * 1000:5.2f} ms, and {sending * 1000:4.2f} ms of sending"
            )


def many_rows(bench: Bench, runs: int) -> None:
    """The wait for the first model call, in a new run and in one that has all results but the last."""
    count = bench.scaled(MANY)
    with bench.scratch() as directory:
        commands = {name: bench.command(name, Workload(1, 0, 1), directory) for name in bench.versions}
        write_rows(directory, count + 1, **GRADED)
        new, resumed = ({name: [] for name in commands} for _ in range(2))
        for number, (name, command) in itertools.product(range(runs), commands.items()):
            new[name].append(
                bench.measure([*command, "-o", f"{name}-{number}"], directory, until_called=True)
            )
        _print_starts(f"{count:,} rows, new", new)
        # The results come from the oldest version, since a version may refuse those of a later one.
        bench.measure([*commands[bench.versions[-1]], "--slice", "0:1"], directory)
        subprocess.run([sys.executable, HERE / "multiply_result.py"], cwd=directory, check=True)
        for _, (name, command) in itertools.product(range(runs), commands.items()):
            shutil.copy(directory / "results.jsonl", directory / "run")
            resumed[name].append(bench.measure(command, directory))
            assert list(resumed[name][-1].calls) == [f"rollout-{count}"], "it should run the last row alone"
        _print_starts(f"{count:,} rows, resumed", resumed)
        _check_last_row_is_checked_first(bench, commands["mimoagent"], directory)


def _check_last_row_is_checked_first(bench: Bench, command: list[str], directory: Path) -> None:
    with (directory / "rows.jsonl").open("a") as file:
        row = {"instance_id": "bad", "problem_statement": "bad", **GRADED, "tools": ["no-such-tool"]}
        print(json.dumps(row), file=file)
    if bench.measure([*command, "-o", "refused"], directory, status=2).calls:
        sys.exit("the model was called before the last row was checked")


def _print_starts(label: str, samples: dict[str, list[Measurement]]) -> None:
    waits = {
        name: median(min(history[0]["began"] for history in m.calls.values()) - m.began for m in taken)
        for name, taken in samples.items()
    }
    for name, taken in samples.items():
        share = f", {waits[name] / waits['earlier']:.2f} of earlier's" if "earlier" in waits else ""
        print(
            f"{label}: {name:10} first model call after {waits[name]:.2f} s{share}; "
            f"processor {median(m.processor for m in taken):.2f} s; {max(m.megabytes for m in taken):.0f} MB"
        )


def lag(bench: Bench, runs: int) -> None:
    taken: dict[str, list[float]] = {name: [] for name in bench.versions}
    for _, version in itertools.product(range(runs), taken):
        with bench.scratch() as directory:
            program, *arguments = bench.command(version, CROWD, directory)
            command = [str(Path(program).with_name("python")), str(HERE / "with_lag_probe.py"), *arguments]
            check_work(version, CROWD, bench.measure(command, directory).calls)
            taken[version] += json.loads((directory / "lag.json").read_text())
    for version, lags in taken.items():
        figures = {"median": median(lags), "99th percentile": quantiles(lags, n=100)[-1], "most": max(lags)}
        print(f"{version:10}", "; ".join(f"{name} {value * 1000:.0f} ms" for name, value in figures.items()))


def background(bench: Bench, runs: int) -> None:
    """Ten times the rollouts at once, each leaving a process, should cost ten times the processor time."""
    processor = {}
    for count in (bench.scaled(300), bench.scaled(3000)):
        workload = dataclasses.replace(CROWD, rollouts=count, at_once=count, leaves_process=True)
        taken = [bench.run("mimoagent, graded", workload) for _ in range(runs)]
        processor[count] = median(m.processor for m in taken)
        print(
            f"{count:5} at once: {median(m.seconds for m in taken):6.1f} s; "
            f"processor {processor[count]:6.1f} s, "
            f"{processor[count] / min(processor.values()):.2f} times that of the fewer; "
            f"machine {median(m.machine for m in taken):6.1f} s; {max(m.megabytes for m in taken):.0f} MB"
        )


def token_history(bench: Bench, runs: int) -> None:
    with bench.scratch() as directory:
        bench.measure([sys.executable, str(HERE / "token_history.py"), str(runs)], directory)
        print((directory / "figures.txt").read_text(), end="")


def help_text(bench: Bench, runs: int) -> None:
    with bench.scratch() as directory:
        seconds: dict[str, list[float]] = {name: [] for name in bench.versions}
        for _, name in itertools.product(range(runs), seconds):
            program, *_ = bench.command(name, Workload(1, 1, 1), directory)
            seconds[name].append(bench.measure([program, "--help"], directory).seconds)
        for name, taken in seconds.items():
            print(f"{name:10} {median(taken):.3f} s")


MEASURES: dict[str, Callable[[Bench, int], None]] = {
    "long-rollout": long_rollout,
    "many-rows": many_rows,
    "background": background,
    "token-history": token_history,
    "lag": lag,
    "help": help_text,
}
