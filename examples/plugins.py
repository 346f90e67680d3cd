"""Your own tool, agent, dataset type and backend. In a config file, name each by its dotted path."""

import shutil
import tempfile
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

import mimoagent
from mimoagent.testing import Call, ScriptedModel


class Shout(mimoagent.Tool):
    name = "shout"
    description = "Save a text to answer.txt, in capitals."

    class Arguments(BaseModel):
        text: str

    async def run(self, arguments: Arguments) -> str:
        if not arguments.text:
            raise mimoagent.ToolError("there is nothing to shout.")
        await self.environment.write_file("answer.txt", arguments.text.upper().encode())
        return "Saved."


class OneShot(mimoagent.Agent):
    """Asks once, and saves the reply. Going through the context gets it recorded and limited."""

    async def run(self, task: str | dict[str, Any]) -> mimoagent.AgentResult:
        segment = self.context.recorder.segment()
        self.context.recorder.append(segment, {"role": "user", "content": task})
        reply = await self.context.query(segment)
        await self.context.environment.write_file("answer.txt", reply.message["content"].encode())
        return mimoagent.AgentResult(reply.message["content"])


class ExactAnswer(mimoagent.Dataset):
    class Row(mimoagent.Row):
        expected: str

    async def grade(
        self, environment: mimoagent.Environment, new_sandbox: mimoagent.NewSandbox
    ) -> mimoagent.Grade:
        answer = await environment.execute("cat answer.txt")
        return mimoagent.Grade(float(answer.output == self.row.expected), answer.output)


class EmptyEnvironment(mimoagent.Environment):
    """Runs commands on this machine with no variables."""

    isolated = False

    async def start(self) -> None:
        self.home = tempfile.mkdtemp()

    async def stop(self) -> None:
        shutil.rmtree(self.home)

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> mimoagent.Stream:
        return mimoagent.ProcessStream(["env", "-i", "-C", self.home, "PATH=/usr/bin:/bin", *argv])


def attempt(agent: dict[str, Any], script: Sequence[Call | str], environment: dict[str, Any]) -> str:
    row = {
        "instance_id": "greet",
        "dataset_type": ExactAnswer,
        "problem_statement": "Shout hi.",
        "expected": "HI",
    }
    with ScriptedModel(script) as model:
        config = {"agent": agent, "environment": environment, "model": model.config()}
        return mimoagent.run_rollouts(config, [row])[0].exit_status


if __name__ == "__main__":
    print(attempt({"tools": [Shout]}, [Call("shout", {"text": "hi"})], {"environment_class": "local"}))
    print(attempt({"type": OneShot}, ["hi"], {"environment_class": "local"}))
    print(attempt({"type": OneShot}, ["HI"], {"environment_class": EmptyEnvironment, "cwd": "work"}))
