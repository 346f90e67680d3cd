"""A hook that logs each result to TensorBoard. It needs `pip install tensorboardX`."""

import itertools

from tensorboardX import SummaryWriter

import mimoagent
from mimoagent.testing import ScriptedModel


class TensorBoard(mimoagent.Hook):
    def __init__(self, directory: str) -> None:
        self._writer = SummaryWriter(directory)
        self._numbers = itertools.count()

    async def on_result(self, result: mimoagent.Result) -> None:
        figures: dict[str, float] = {"steps": result.steps, "error": float(bool(result.error))}
        if result.reward is not None:
            figures["reward"] = result.reward
            figures |= {f"parts/{name}": value for name, value in result.reward_parts.items()}
        number = next(self._numbers)
        for name, value in figures.items():
            self._writer.add_scalar(name, value, number)

    async def close(self) -> None:
        self._writer.close()


if __name__ == "__main__":
    row = {"instance_id": "sum", "problem_statement": "What is 2 + 2?", "answer": "4"}
    with ScriptedModel(["4"]) as model:
        config = {
            "agent": {"tools": []},
            "environment": {"environment_class": "none"},
            "model": model.config(),
            "rewards": ["exact_match"],
            "hooks": [{"hook": TensorBoard, "config": {"directory": "outputs/tensorboard"}}],
        }
        print([result.reward for result in mimoagent.run_rollouts(config, [row], num_rollouts=2)])
