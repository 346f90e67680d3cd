"""A verifiers agent on each row, in its subprocess or Docker runtime, with a reward that runs the row's test.

The harness is its own `bash`, or `bare_loop.py`. It would install its harness's packages in each sandbox, and
here finds them ready. Its Docker runtime needs a bridge, so it borrows a container that has no network.
"""

import asyncio
import json
import sys
import sysconfig
from contextlib import asynccontextmanager
from pathlib import Path

import verifiers.v1 as vf
from verifiers.v1.harnesses.bash import BashHarness
from verifiers.v1.runtimes.container import cli
from verifiers.v1.runtimes.docker import DockerRuntime
from verifiers.v1.runtimes.subprocess import SubprocessRuntime
from verifiers.v1.utils.trace_store import append_trace

url, image, _, at_once, loop = sys.argv[1:]
PYTHON = "python3" if image else sys.executable
PACKAGES, PROGRAMS = sysconfig.get_path("purelib"), Path("programs").resolve()


class Row(vf.TaskData):
    files: dict[str, str]
    test_files: dict[str, str]
    test_command: str


class Tested(vf.Task[Row]):
    async def setup(self, runtime):
        for name, text in self.data.files.items():
            await runtime.write(name, text.encode())

    @vf.reward
    async def passes(self, runtime):
        for name, text in self.data.test_files.items():
            await runtime.write(name, text.encode())
        return float((await runtime.run(["sh", "-c", self.data.test_command], {})).exit_code == 0)


class BareLoop(BashHarness):
    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data, tool_interception_url=None):
        program = Path(__file__).with_name("bare_loop.py").read_text()
        return await runtime.run_program([PYTHON, "-S", "-c", program, endpoint, secret, data.prompt], {})


class Installed:
    """A runtime that has the harness's packages already: they are among those of verifiers itself."""

    async def prepare_uv_script(self, script, env=None, *, activate=True):
        if not (program := PROGRAMS / "harness.py").exists():
            program.write_text(script)
        return ["env", f"PYTHONPATH={PACKAGES}", PYTHON, str(program)]


class Local(Installed, SubprocessRuntime):
    pass


class Container(Installed, DockerRuntime):
    pass


@asynccontextmanager
async def sandbox(config):
    if not image:
        await (runtime := Local(config)).start()
        yield runtime
        await runtime.stop()
        return
    mounts = [f"--volume={folder}:{folder}:ro" for folder in (PACKAGES, PROGRAMS)]
    started = await cli("docker", "run", "-d", "--network=none", "-w", "/app", *mounts, image, "sleep", "1h")
    container = started.stdout.strip()
    try:
        # Given any `service_url`, it opens its proxy to the model inside the container.
        async with Container.attach(config, container, service_url="http://127.0.0.1:1") as runtime:
            yield runtime
    finally:
        await cli("docker", "rm", "--force", container)


async def roll_out(agent, row, slots, lock):
    async with slots, sandbox(agent.runtime_config) as runtime:
        fields = {key: row[key] for key in ("files", "test_files", "test_command")}
        trace = await agent.run(Tested(Row(prompt=row["problem_statement"], **fields)), runtime=runtime)
    await append_trace(Path(), trace, lock)
    return {"reward": trace.reward, "error": [str(error) for error in trace.errors]}


async def main():
    PROGRAMS.mkdir()
    config = vf.AgentConfig(
        model="scripted",
        client=vf.EvalClientConfig(base_url=url, api_key_var="NO_KEY"),
        harness={"id": "bash", "edit": False, "compaction": None},
        runtime=vf.DockerConfig(image=image) if image else vf.SubprocessConfig(),
    )
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    slots, lock = asyncio.Semaphore(int(at_once)), asyncio.Lock()
    async with vf.make_agent(config) as agent:
        if loop == "bare":
            agent.harness = BareLoop(agent.harness.config)
        results = await asyncio.gather(*(roll_out(agent, row, slots, lock) for row in rows))
    Path("rewards.jsonl").write_text("".join(json.dumps(result) + "\n" for result in results))


asyncio.run(main())
