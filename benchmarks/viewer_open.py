"""How long the viewer takes to open a large run and a long rollout, in a real Chromium.

    python benchmarks/viewer_open.py

Each round starts a new `mimoagent view`. The run's time is from that command's start, Python's included,
until the figures and the grid are painted. The rollout's is from following its link until all its steps are
on the page and painted. It exits with 1 unless the medians are under 2 s and 1 s.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from mimoagent.store.result import Result, to_line
from mimoagent.trajectory import views
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import FORMAT_VERSION, Folder, to_json

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import browser as chromium

ALLOWED_SECONDS = {"run": 2, "rollout": 1}
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def write_results(run: Path, count: int, group: int) -> None:
    generator = random.Random(0)
    with (run / "results.jsonl").open("w") as file:
        for number in range(count):
            task, rollout = f"owner__project-{number // group}", number % group
            passed, steps = generator.random() < 0.4, generator.randint(5, 120)
            tokens = {
                "input_tokens": steps * 900,
                "output_tokens": steps * 300,
                "cache_read_tokens": steps**2 * 500,
                "cache_creation_tokens": 0,
            }
            seconds = {
                phase: round(generator.uniform(1, 9), 3) for phase in ("start", "setup", "grade", "stop")
            }
            seconds["agent"] = steps * 6.0
            result = Result(
                instance_id=task,
                model_name_or_path="a-model",
                exit_status=f"Idle - {'Pass' if passed else 'Fail'}",
                unit_id=f"{task}/rollout_{rollout}",
                directory=f"{task}/rollout_{rollout}",
                rollout=rollout,
                config="swe",
                reward=float(passed),
                passed=passed,
                stop_reason="finished",
                steps=steps,
                tokens=tokens | {"total_tokens": sum(tokens.values())},
                seconds=seconds | {"total": sum(seconds.values()), "model": steps * 4.0, "waited": 0},
                task_digest="0" * 16,
                config_digest="1" * 16,
            )
            file.write(to_line(result) + "\n")


def write_rollout(directory: Path, steps: int) -> None:
    """Each step has reasoning, a call, and 4 kB of output."""
    recorder = Recorder()
    main = recorder.segment()
    recorder.append(main, {"role": "user", "content": "Make the tests pass."})
    usage = {"input_tokens": 900, "output_tokens": 300, "cache_read_tokens": 0, "cache_creation_tokens": 0}
    for step in range(steps):
        call = {
            "id": f"c{step}",
            "type": "function",
            "function": {"name": "bash", "arguments": to_json({"command": f"pytest tests/test_{step}.py"})},
        }
        reply = {
            "role": "assistant",
            "content": "I will run the next file.",
            "reasoning_content": "That passed. " * 40,
            "tool_calls": [call],
        }
        output = "".join(f"tests/test_{step}.py::test_case_{case} PASSED [ 50%]\n" for case in range(90))
        now = main.notes[0]["time"] + step * 6
        recorder.append(main, reply, usage=usage, seconds=4, time=now + 4)
        recorder.append(
            main, {"role": "tool", "tool_call_id": call["id"], "content": output}, seconds=2, time=now + 6
        )
    segments = recorder.segments
    trajectory = {
        "info": {},
        "trajs": views.conversations(segments),
        "segments": views.annotations(segments),
        "format_version": FORMAT_VERSION,
    }
    Folder(directory).write("traj.json", to_json(trajectory, indent=2))


def painted(page: Page, selector: str, count: int = 1) -> float:
    page.wait_for_function(
        "([selector, count]) => document.querySelectorAll(selector).length >= count", arg=[selector, count]
    )
    page.evaluate(PAINTED)
    return time.perf_counter()


def measure(browser: Browser, run: Path, steps: int) -> dict[str, float]:
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    command = [sys.executable, "-m", "mimoagent", "view", str(run), "--port", "0", "--no-open"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline().split()[2])
            painted(page, ".tile")
            opened = painted(page, ".cell")
            page.evaluate("document.querySelector('.cell').click()")
            read = painted(page, ".step", steps)
            page.keyboard.press("r")
            return {
                "run": opened - began,
                "rollout": read - opened,
                "table": painted(page, ".rollouts") - read,
            }
        finally:
            page.close()
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=int, default=50_000)
    parser.add_argument("--group", type=int, default=8, help="rollouts of each task")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not chromium.find_chromium():
        sys.exit(f"This {chromium.NO_CHROMIUM}")
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        run = Path(directory)
        write_results(run, arguments.results, arguments.group)
        write_rollout(run / "owner__project-0" / "rollout_0", arguments.steps)
        browser = chromium.launch(playwright)
        rounds = [measure(browser, run, arguments.steps) for _ in range(arguments.rounds)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    print(f"A run of {arguments.results:,} results opens in {medians['run']:.2f} s")
    print(f"Its table opens in {medians['table']:.2f} s")
    print(f"A rollout of {arguments.steps:,} steps opens in {medians['rollout']:.2f} s")
    sys.exit(any(medians[name] >= allowed for name, allowed in ALLOWED_SECONDS.items()))


if __name__ == "__main__":
    main()
