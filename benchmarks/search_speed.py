"""How long `mimoagent search` takes on a large run, against `grep -r` over the same records.

    python benchmarks/search_speed.py

Each step has reasoning, a call, and about 1 kB of this project's source as its output; one output in ten is
coloured. Times are from a command's start, Python's included, with the files in memory. It exits with 1 if
the median for a pattern is more than 5 times grep's.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mimoagent.store.result import Result, to_line
from mimoagent.trajectory.recorder import RECORD_FILE, Recorder
from mimoagent.trajectory.storage import Folder, to_json

ALLOWED_RATIO = 5
KINDS = 100
"""So many different records are written, and the rest are copies."""
RARE, COMMON = "Segmentation fault", "fixture not found"
PATTERNS = {"no such text anywhere": 0, RARE: 1 / KINDS, COMMON: 1}
"""With the share of rollouts that hold each."""
COLOURED = "tests/test_a.py::test_{0} \x1b[32mPASSED\x1b[0m\x1b[32m [ {0}%]\x1b[0m\n"


def write_record(directory: Path, kind: int, steps: int, source: str) -> bytes:
    generator = random.Random(kind)
    recorder = Recorder(Folder(directory))
    main = recorder.segment()
    recorder.append(main, {"role": "user", "content": "Make the tests pass."})
    planted = {
        generator.randrange(steps // 2): RARE * (kind == 0),
        generator.randrange(steps // 2, steps): COMMON,
    }
    usage = {"input_tokens": 900, "output_tokens": 300, "cache_read_tokens": 0, "cache_creation_tokens": 0}
    for step in range(steps):
        function = {"name": "bash", "arguments": to_json({"command": f"sed -n {step},90p src/a.py"})}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        reply = {"role": "assistant", "reasoning_content": "I will read on. " * 12, "tool_calls": [call]}
        start = generator.randrange(len(source) - 1000)
        output = "".join(map(COLOURED.format, range(20))) if step % 10 == 9 else source[start : start + 1000]
        answer = {"role": "tool", "tool_call_id": call["id"], "content": output + planted.get(step, "")}
        recorder.append(main, reply, usage=usage, finish_reason="tool_calls", seconds=4)
        recorder.append(main, answer, seconds=2)
    return (directory / RECORD_FILE).read_bytes()


def write_run(run: Path, scratch: Path, rollouts: int, steps: int) -> int:
    """Gives the records' size in bytes."""
    files = sorted((Path(__file__).parents[1] / "src/mimoagent/agents").glob("*.py"))
    source = "".join(file.read_text() for file in files)
    records = [write_record(scratch / str(kind), kind, steps, source) for kind in range(KINDS)]
    lines, size = [], 0
    for number in range(rollouts):
        name = f"task-{number}"
        (run / name).mkdir(parents=True)
        size += (run / name / RECORD_FILE).write_bytes(records[number % KINDS])
        result = Result(instance_id=name, unit_id=name, directory=name, exit_status="Idle", steps=steps)
        lines.append(to_line(result) + "\n")
    (run / "results.jsonl").write_text("".join(lines))
    return size


def timed(command: list[str], expected_lines: int) -> float:
    began = time.perf_counter()
    # The output is read, since grep stops at the first match when it writes to /dev/null.
    lines = subprocess.run(command, capture_output=True, check=False).stdout.count(b"\n")
    seconds = time.perf_counter() - began
    if lines != expected_lines:
        sys.exit(f"{command} printed {lines} lines, not {expected_lines}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rollouts", type=int, default=10_000, help=f"a multiple of {KINDS}")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as directory:
        run = Path(directory, "run")
        size = write_run(run, Path(directory), arguments.rollouts, arguments.steps)
        print(f"{arguments.rollouts:,} rollouts of {arguments.steps} steps, {size / 1e6:,.0f} MB")
        for pattern, share in PATTERNS.items():
            lines = round(arguments.rollouts * share)
            ours = [sys.executable, "-m", "mimoagent", "search", str(run), pattern]
            greps = ["grep", "-r", pattern, str(run)]
            rounds = [(timed(ours, lines), timed(greps, lines)) for _ in range(arguments.rounds)]
            search, grep = map(statistics.median, zip(*rounds, strict=True))
            ratios.append(search / grep)
            print(f"{lines:>7,} matches: search {search:.2f} s, grep {grep:.2f} s, {ratios[-1]:.1f} times")
    sys.exit(max(ratios) > ALLOWED_RATIO)


if __name__ == "__main__":
    main()
