"""The cookbook's own rollout and data code, with a stand-in for the hosted sampler."""

import pickle

import pytest

from mimoagent.trainers.rollouts import shared
from tests.trainers.support import (
    FAIL,
    NO_RETRIES,
    RIGHT,
    WRONG,
    Policy,
    answer,
    block,
    logprobs_of,
    need,
    saved,
    trained,
)


async def test_the_cookbook_makes_training_data_of_a_group(tmp_path):
    need("tinker_cookbook")
    from tinker_cookbook.completers import TokensWithLogprobs
    from tinker_cookbook.exceptions import AllTrajectoriesFailedError
    from tinker_cookbook.rl.data_processing import compute_advantages, trajectory_to_data
    from tinker_cookbook.rl.rollouts import do_group_rollout

    from mimoagent.trainers.tinker import DatasetBuilder

    script, actions = Policy(RIGHT, FAIL, WRONG), []

    async def policy(model_input, stop, *, max_tokens=None):
        ids = script(model_input.to_ints())
        assert ids[-1] in stop
        actions.append(TokensWithLogprobs(ids, logprobs_of(ids), sequence_id=str(len(actions))))
        return actions[-1]

    sizes = {"group_size": 3, "groups_per_batch": 4, "epochs": 2, "pool_options": NO_RETRIES | {"workers": 1}}
    dataset, test = await DatasetBuilder(**saved(tmp_path), tokenizer=str(tmp_path / "model"), **sizes)()
    assert ([len(dataset.get_batch(index)) for index in range(len(dataset))], test) == ([4, 2], None)
    loops = {loop.instance_id: pickle.loads(pickle.dumps(loop)) for loop in dataset.get_batch(0)}

    group = await do_group_rollout(loops["split"], policy)
    with pytest.raises(AllTrajectoriesFailedError, match="broken"):
        await do_group_rollout(loops["broken"], policy)
    await (await shared(loops["split"].pool_key, None)).close()

    assert (group.get_total_rewards(), len(group.rollout_errors)) == ([1, 0], 1)
    [advantages] = compute_advantages([group])
    assert advantages.tolist() == [0.5, -0.5]
    kept = [step.ac.sequence_id for each in group.trajectories_G for step in each.transitions]
    assert sorted(kept) == [action.sequence_id for action in actions]
    for trajectory, command in zip(group.trajectories_G, (RIGHT, WRONG), strict=True):
        data = trajectory_to_data(trajectory, 0.5)
        for datum, ids in zip(data, [block(command) + answer(), answer()], strict=True):
            inputs = {name: tensor.data for name, tensor in datum.loss_fn_inputs.items()}
            assert trained(inputs["target_tokens"], inputs["advantages"]) == ids
            assert trained(inputs["logprobs"], inputs["advantages"]) == logprobs_of(ids)
