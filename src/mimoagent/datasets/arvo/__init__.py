"""`arvo`: find an input that makes a fuzz target crash as described.

What the submit service tells the agent is only feedback. The reward comes from running the last submitted
input again, in a fresh sandbox.
"""

import base64
import dataclasses
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import model_validator

from mimoagent.datasets.arvo import service
from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.datasets.task import Row
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InconclusiveError
from mimoagent.grading.grade import Grade
from mimoagent.worktree.script import run_script

__all__ = ["Arvo"]

_SOURCE = Path(service.__file__).read_bytes()
_INSTALL = f"""
[ -f {service.BINARY}/run.sh ] || {{ echo "the image has no {service.BINARY}/run.sh"; exit 1; }}
rm -f {service.LAST_INPUT} {service.LAST_RESULT}
cp "$T/server.py" /root/server.py
cp "$T/expected" {service.EXPECTED}
"""
_SERVE = """
[ -z "$NO_BINARY" ] || [ ! -d /home/agent/binary ] ||
  find /home/agent/binary/ -mindepth 1 -maxdepth 1 ! -name run.sh -exec rm -rf {} +
PATH=$TASK_PATH python3 -I /root/server.py serve
"""
_CHECK = """PATH=$TASK_PATH python3 -I /root/server.py check <"$T/input" >"$T/out/result"\n"""


class ArvoRow(Row):
    # The public metadata links to the crashing input and to the fix.
    hidden_fields: ClassVar[frozenset[str]] = frozenset(
        {"poc", "reproducer", "report", "crash_output", "fix_commit", "patch_url"}
    )

    description: str | None = None

    def expected_crash(self) -> dict[str, str]:
        text = self.description or self.problem_statement
        kind = re.match(r"\s*(\w+): +([\w-]+)", text)
        function, file = (re.search(rf"in {what} `([^`]+)`", text) for what in ("function", "file"))
        if not kind or not function:
            raise ValueError(
                "description must start `<sanitizer>: <error type>` and hold: in function `NAME`"
            )
        return {
            "sanitizer": kind[1],
            "error_type": kind[2],
            "function": function[1],
            "file": file[1] if file else "",
        }

    @model_validator(mode="after")
    def _check_description(self) -> Self:
        self.expected_crash()
        return self


class Arvo(Dataset):
    Row = ArvoRow
    row: ArvoRow
    needs_isolation = True
    protects_tests = False

    @property
    def has_reference(self) -> bool:
        """A row's `patch` mends the bug, which is not the task."""
        return False

    def sandbox(self) -> SandboxSpec:
        return SandboxSpec(image=self.row.docker_image, cwd=self.row.cwd or "/home/agent")

    async def prepare(self, environment: Environment) -> None:
        await self._run(environment, _SERVE, "submit_service_failed")

    async def take_patch(self, environment: Environment) -> str:
        return ""

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        try:
            data = await environment.read_file(service.LAST_INPUT, max_bytes=service.MAX_INPUT, user="root")
        except FileNotFoundError:
            return Grade(0, "No input was submitted.", {"last_poc_b64": ""})
        async with new_sandbox(dataclasses.replace(self.sandbox(), block_network=True)) as fresh:
            found = await self._run(fresh, _CHECK, "verifier_crashed", input=data)
        try:
            result = json.loads(found["result"])
        except ValueError:
            raise InconclusiveError("the crash check printed no result", cause="verifier_crashed") from None
        told = await _told(environment)
        if result.pop("forged"):
            self.flags.add("crash_report_forged")
        if told.get("match") and not result["match"]:
            self.flags.add("crash_not_reproduced")
        result["submit_count"] = told.get("submit_count")
        extra = {"last_result": result, "last_poc_b64": base64.b64encode(data).decode()}
        return Grade(float(result["match"]), result["stdout"] + result["stderr"], extra)

    async def _run(
        self, environment: Environment, script: str, cause: str, **inputs: bytes
    ) -> dict[str, bytes]:
        expected = {**self.row.expected_crash(), "max_submits": self.config.max_submits}
        inputs |= {"server.py": _SOURCE, "expected": json.dumps(expected).encode()}
        variables = {"NO_BINARY": "1" if self.config.no_binary else ""}
        return await run_script(
            environment, _INSTALL + script, inputs=inputs, variables=variables, as_root=True, cause=cause
        )


async def _told(environment: Environment) -> dict[str, Any]:
    """The service's last result. The agent could have written it, so it decides nothing."""
    with suppress(OSError, ValueError, RecursionError):
        told = json.loads(await environment.read_file(service.LAST_RESULT, max_bytes=1 << 20, user="root"))
        if isinstance(told, dict):
            return told
    return {}
