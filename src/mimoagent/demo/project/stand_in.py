"""A stand-in for a model, so that the project runs with no key. Delete it once you use a real one."""

import json
from collections.abc import Sequence
from typing import Any

import mimoagent

# What it runs for a task that names this file. The last answer is wrong, to give you a failure to look at.
COMMANDS = {
    "greet.py": "printf 'def greet(name):\\n    return f\"Hello, {name}!\"\\n' > greet.py",
    "mean.py": "printf 'def mean(values):\\n    return sum(values) / len(values)\\n' > mean.py",
    "roman.py": "printf 'def roman(number):\\n    return \"IV\"\\n' > roman.py",
}
USAGE = mimoagent.Usage(input_tokens=400, output_tokens=100)  # Made up, so that budgets can be tried.


class StandIn(mimoagent.Model):
    async def start(self) -> None:
        if self.config.model_name != "stand-in":  # Its results must never pass for a real model's.
            raise mimoagent.InputError(f"to use {self.config.model_name}, set `protocol: chat` in the config")

    async def query(self, messages: Sequence[Any], tools: Any = (), options: Any = None) -> mimoagent.Reply:
        last = messages[-1]
        if last["role"] == "tool":
            return mimoagent.Reply({"role": "assistant", "content": "That is all I can do."}, USAGE)
        name = next((name for name in COMMANDS if name in str(last["content"])), None)
        command = f"{COMMANDS[name]}; cat {name}" if name else "ls"
        text = f"I will rewrite {name}." if name else "I am a stand-in, and know only three tasks."
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": "call_1", "type": "function", "function": function}
        message = {"role": "assistant", "content": text, "tool_calls": [call]}
        return mimoagent.Reply(message, USAGE, "tool_calls")
