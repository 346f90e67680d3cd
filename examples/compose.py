"""An agent, a model, a backend and a dataset, composed. Swap any of the four by its name."""

import mimoagent
from mimoagent.testing import Call, ScriptedModel

row = {"instance_id": "hello", "problem_statement": "Create hello.txt.", "test_command": "test -f hello.txt"}
with ScriptedModel([Call("bash", {"command": "touch hello.txt"})]) as model:  # stands in for a real endpoint
    config = {"agent": {"type": "default"}, "environment": {"environment_class": "local"}}
    [result] = mimoagent.run_rollouts({**config, "model": model.config()}, [row])
assert result.trajs  # With no output directory, the result holds the conversations.
print(result.exit_status, result.reward, len(result.trajs["main"]["messages"]))
