"""A Harbor job on Docker, with a task folder for each row and Harbor's own verifier.

Harbor's agents install a program in each container or drive a terminal, so two lighter ones stand in. One
calls the model from outside and sends each command through Harbor. The other is `bare_loop.py`, inside.
"""

import asyncio
import json
import shlex
import sys
from pathlib import Path

import aiohttp
from harbor.agents.base import BaseAgent
from harbor.job import Job
from harbor.models.job.config import JobConfig

url, image, _, at_once, loop, model_socket = sys.argv[1:]


class Outside(BaseAgent):
    @staticmethod
    def name():
        return "scripted"

    def version(self):
        return "1"

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        messages = [{"role": "user", "content": instruction}]
        async with aiohttp.ClientSession() as session:
            while True:
                async with session.post(f"{url}/chat/completions", json={"messages": messages}) as response:
                    messages.append((await response.json())["choices"][0]["message"])
                if "tool_calls" not in messages[-1]:
                    break
                (call,) = messages[-1]["tool_calls"]
                result = await environment.exec(json.loads(call["function"]["arguments"])["command"])
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result.stdout})


class Inside(Outside):
    async def run(self, instruction, environment, context):
        program = Path(__file__).with_name("bare_loop.py").read_text()
        command = ["python3", "-S", "-c", program, url, "dummy", instruction, "/model.sock"]
        await environment.exec(shlex.join(command))


def write_task(row):
    folder = Path("tasks", row["instance_id"])
    test = " && ".join(
        ["cd /app", *(f"cp /tests/{name} ." for name in row["test_files"]), row["test_command"]]
    )
    files = {
        "instruction.md": row["problem_statement"],
        "task.toml": f'[environment]\ndocker_image = "{image}"\nworkdir = "/app"\n',
        "tests/test.sh": f"#!/bin/sh\nif {test}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n",
        **{f"environment/{name}": text for name, text in row["files"].items()},
        **{f"tests/{name}": text for name, text in row["test_files"].items()},
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return {"path": folder}


async def main():
    # By default, Docker would wait ten seconds for each container to stop.
    service = {"network_mode": "none", "stop_grace_period": "0s", "working_dir": "/app"}
    service["volumes"] = [f"{model_socket}:/model.sock"]
    Path("compose.yaml").write_text(json.dumps({"services": {"main": service}}))
    config = JobConfig(
        tasks=[write_task(json.loads(line)) for line in Path("rows.jsonl").read_text().splitlines()],
        agents=[{"import_path": "__main__:Inside" if loop == "bare" else "__main__:Outside"}],
        environment={"type": "docker", "delete": False, "extra_docker_compose": ["compose.yaml"]},
        n_concurrent_trials=int(at_once),
        quiet=True,
    )
    job = await Job.create(config)
    with Path("rewards.jsonl").open("w") as file:
        for trial in (await job.run()).trial_results:
            reward = trial.verifier_result and trial.verifier_result.rewards["reward"]
            error = trial.exception_info and trial.exception_info.exception_message
            print(json.dumps({"reward": reward, "error": error}), file=file)


asyncio.run(main())
