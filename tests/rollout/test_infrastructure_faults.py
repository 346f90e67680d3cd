"""Each fault that the agent cannot have caused gives no reward, and the same call then runs it again."""

import contextlib
import http.server
import subprocess
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from mimoagent import load_tasks, run_rollouts
from mimoagent.errors import RolloutError
from mimoagent.testing import Call, Fault, ScriptedModel
from tests.support import tasks
from tests.support.engines import RUN_ARGS, docker_block
from tests.support.runs import SOLVE, containers_with, lines, task


@dataclass
class Scene:
    """A run whose parts can be broken and mended without changing its config or its row."""

    folder: Path
    image: str
    label: str = field(default_factory=lambda: f"test={uuid.uuid4()}")
    broken: bool = True
    environment: dict = field(default_factory=dict)
    row: dict = field(default_factory=task)
    second_reply: object = lambda self: "Done."
    mend: object = lambda self: None

    def script(self, request):
        if request.turn == 0:
            return SOLVE
        return self.second_reply(self) if self.broken and request.turn == 1 else "Done."

    def client_that_fails(self, condition, complaint):
        """The real client, except that it fails while the scene is broken and `condition` holds."""
        path, marker = self.folder / "docker", self.folder / "broken"
        fail = f"if [ -e {marker} ] && {condition}; then echo '{complaint}' >&2; exit 1; fi"
        path.write_text(f'#!/bin/sh\n{fail}\nexec docker "$@"\n')
        path.chmod(0o755)
        marker.touch()
        self.environment["executable"] = str(path)

    def docker(self, *words):
        subprocess.run(["docker", *words, *containers_with(self.label)], check=True, capture_output=True)
        return Call("bash", {"command": "true", "timeout": 3})

    def share(self):
        """Mounts the folder at /host, where /host/broken says whether the scene is broken."""
        (self.folder / "broken").touch()
        self.environment["run_args"] = [*RUN_ARGS, "-v", f"{self.folder}:/host:ro"]


def registry_rate_limit(scene, stack):
    class Limited(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(429)

        do_HEAD = do_GET

    server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Limited))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    name = f"127.0.0.1:{server.server_port}/task"
    scene.environment |= {"image": name, "run_args": ["--network", "none"]}
    scene.mend = lambda scene: subprocess.run(["docker", "tag", scene.image, name], check=True)
    stack.callback(subprocess.run, ["docker", "rmi", name])


def build_fails(scene, stack):
    dockerfile = f"FROM {scene.image}\nLABEL {scene.label}\nWORKDIR /app\n"
    files = {"environment/Dockerfile": dockerfile, "tests/test.sh": tasks.harbor_test("grep -qx 42 answer")}
    [scene.row] = load_tasks(tasks.harbor_task(scene.folder, image=None, files=files))
    scene.client_that_fails('[ "$1" = build ]', "no space left on device")
    scene.environment["build_args"] = ["--network", "none"]
    stack.callback(subprocess.run, ["docker", "image", "prune", "-af", "--filter", f"label={scene.label}"])


def start_fails(scene, stack):
    mount = f"type=bind,source={scene.folder}/data,target=/data"
    scene.environment["run_args"] = [*RUN_ARGS, "--mount", mount]
    scene.mend = lambda scene: (scene.folder / "data").mkdir()


def setup_fails(scene, stack):
    scene.share()
    settings = (
        "[environment.healthcheck]\ncommand = 'test ! -e /host/broken'\nretries = 1\ninterval_sec = 0.1"
    )
    files = {"tests/test.sh": tasks.harbor_test("grep -qx 42 answer")}
    [scene.row] = load_tasks(
        tasks.harbor_task(scene.folder, image=scene.image, environment=settings, files=files)
    )


def verifier_breaks(scene, stack):
    scene.share()
    files = {"tests/test.sh": tasks.harbor_test("[ -e /host/broken ] && exit; grep -qx 42 answer")}
    [scene.row] = load_tasks(tasks.harbor_task(scene.folder, image=scene.image, files=files))


def verifier_hangs(scene, stack):
    scene.share()
    scene.row = task(test_command="[ -e /host/broken ] && sleep 999; sh check.sh", verifier_timeout_sec=3)


def engine_goes_away(scene, stack):
    scene.environment["outage_timeout"] = 1
    scene.client_that_fails(f"[ -e {scene.folder}/gone ]", "Cannot connect to the Docker daemon")

    def reply(scene):
        (scene.folder / "gone").touch()
        return scene.docker("kill")

    scene.second_reply = reply


def replying(reply):
    return lambda scene, stack: setattr(scene, "second_reply", reply)


FAULTS = {
    "pull-rate-limited": (registry_rate_limit, "InfraError", "image_pull_failed"),
    "build-fails": (build_fails, "InfraError", "image_build_failed"),
    "start-fails": (start_fails, "InfraError", "sandbox_start_failed"),
    "setup-fails": (setup_fails, "InfraError", "healthcheck_failed"),
    "container-removed": (replying(lambda scene: scene.docker("rm", "-f")), "InfraError", "sandbox_lost"),
    "container-killed": (replying(lambda scene: scene.docker("kill")), "InfraError", "sandbox_lost"),
    "engine-goes-away": (engine_goes_away, "InfraError", "engine_lost"),
    "verifier-breaks": (verifier_breaks, "Idle - RewardError", "reward_file_missing"),
    "verifier-hangs": (verifier_hangs, "Idle - RewardError", "verifier_timeout"),
    "endpoint-500": (replying(lambda scene: Fault.status(500)), "ModelQueryError", None),
    "endpoint-429": (replying(lambda scene: Fault.status(429)), "ModelQueryError", None),
    "reply-cut": (replying(lambda scene: Fault.cut()), "ModelQueryError", None),
    "reply-malformed": (replying(lambda scene: Fault.malformed()), "ModelQueryError", None),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gives_no_reward_and_is_run_again(tmp_path, busybox, name):
    arrange, status, cause = FAULTS[name]
    scene = Scene(tmp_path, busybox, environment=docker_block(image=busybox))
    with contextlib.ExitStack() as stack, ScriptedModel(scene.script) as model:
        arrange(scene, stack)
        scene.environment["run_args"] = [*scene.environment["run_args"], "--label", scene.label]
        settings = {"environment": scene.environment, "model": model.config(max_tries=2, outage_timeout=1)}

        with contextlib.suppress(RolloutError):  # some faults also stop the run
            run_rollouts(settings, [scene.row], output=tmp_path / "out", retries=0)
        [line] = lines(tmp_path / "out")
        assert (line["exit_status"], line["reward"]) == (status, None)
        assert cause in (None, line["error_cause"])

        scene.broken = False
        (tmp_path / "broken").unlink(missing_ok=True)
        scene.mend(scene)
        run_rollouts(settings, [scene.row], output=tmp_path / "out")
    assert [line["reward"] for line in lines(tmp_path / "out")] == [1]
