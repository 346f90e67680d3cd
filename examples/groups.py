"""The async form: four rollouts of a task at once, with their progress."""

import asyncio

import mimoagent
from mimoagent.testing import Call, ScriptedModel

ROW = {"instance_id": "hello", "problem_statement": "Create hello.txt.", "test_command": "test -f hello.txt"}


async def main() -> None:
    with ScriptedModel([Call("bash", {"command": "touch hello.txt"})]) as model:
        config = mimoagent.Config(environment={"environment_class": "local"}, model=model.config("anthropic"))
        results = await mimoagent.run_rollouts_async(
            config, [ROW], num_rollouts=4, workers=4, on_progress=lambda run: print(run.done, "of", run.total)
        )
    print([result.reward for result in results])


asyncio.run(main())
