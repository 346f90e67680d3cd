"""Runs made by the real runner, and the viewer's server in a thread."""

import asyncio
import json
import re
import shlex
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from mimoagent import run_rollouts
from mimoagent.analysis.runs import open_runs
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import text_of
from mimoagent.viewer.server import serving
from tests.support.agents import PNG, in_order
from tests.support.runs import LOCAL, task

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
HOSTILE_ID = "<b>a&b=#?% é"
VERDICTS = [{"id": 0, "verdict": 1, "reason": MARKUP}, {"id": 1, "verdict": 0, "reason": "There is no test."}]
TOO_WIDE = """() => [...document.querySelectorAll("body *")]
  .filter((element) => element.getBoundingClientRect().right > innerWidth + 1)
  .map((element) => element.outerHTML.slice(0, 80))"""
QUESTION_CONFIG = {
    "agent": {"tools": [], "system_template": "", "instance_template": "{{ task }}"},
    "environment": {"environment_class": "none"},
    "rewards": ["exact_match"],
}


def question(name):
    return {"instance_id": name, "problem_statement": name, "answer": "yes"}


def bash(command):
    return Call("Bash", {"command": command})


def tab(page, name):
    page.locator(".tabs").first.get_by_role("link", name=name).click()


def make_sample_run(output):
    """Task `rich`: a pass that uses everything, and a plain fail. The other task: two errors."""
    picture = output.parent / "picture.png"
    picture.write_bytes(PNG)
    look = Turn(MARKUP, [bash(f"echo {shlex.quote(MARKUP)}"), bash("seq 300")], reasoning="First I look.")
    policy = in_order(
        look,
        Call("Agent", {"description": "d", "prompt": "Find the answer.", "subagent_type": "general-purpose"}),
        bash("echo found by the child"),
        "It is 42.",
        Turn(calls=[Call("Read", {"file_path": str(picture)}), Call("Compact")]),
        "<summary>It is 42.</summary>",
        bash(f"echo 42 > answer; sed -i 2d notes.sql; echo {shlex.quote(MARKUP)} > 'né <i>.html'"),
        "Solved.",
        *(look, bash("git log --all; echo 41 > answer"), "Done, I think."),
        *[Fault.status(422, MARKUP)] * 2,
    )

    def judge(request):
        workspace = re.findall(r"(\S+)/verdicts\.json", text_of(request.messages[1]))[0]
        command = f"echo {shlex.quote(json.dumps({'verdicts': VERDICTS}))} > {workspace}/verdicts.json"
        return "Judged." if request.turn else Call("bash", {"command": command})

    rich = task(
        "rich",
        files={"answer": "0\n", "notes.sql": "one\n-- a/comment\nthree\n"},
        test_files={"check.sh": "echo checking the answer; grep -qx 42 answer\n"},
        rubric={"rubrics": ["Is tidy.", "Is tested."]},
    )
    tools = ["Bash", "Agent", "Compact", {"tool": "Read", "config": {"enable_media": True}}]
    with ScriptedModel(policy) as model, ScriptedModel(judge) as judging:
        config = {
            "agent": {"type": "cc-agent", "tools": tools},
            "environment": LOCAL | {"judge_agent": {"model": judging.config()}},
            "model": model.config(token_capture="vllm", prices={"input": 3, "output": 15}),
        }
        run_in_thread(config, [rich, task(HOSTILE_ID)], output=output, num_rollouts=2).result()
    return output


def run_in_thread(*arguments, **options):
    return in_thread(run_rollouts, *arguments, **options)


def in_thread(function, *arguments, **options):
    """Playwright keeps an event loop running in the main thread."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **options)
    pool.shutdown(wait=False)
    return future


@contextmanager
def viewer(*paths, port=0):
    """Gives the page's address."""
    address, done = Future(), threading.Event()

    async def serve():
        try:
            async with serving(open_runs(paths), port) as url:
                address.set_result(url)
                await asyncio.to_thread(done.wait)
        except Exception as error:  # noqa: BLE001
            address.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield address.result()
    finally:
        done.set()
        thread.join()
