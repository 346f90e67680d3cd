"""verl's own config, dataset and agent-loop worker, with stand-ins for its servers and its queue."""

import asyncio
import json
from pathlib import Path

import pytest

from mimoagent import InputError
from mimoagent.trainers import prompts
from mimoagent.trainers.rollouts import shared
from tests.trainers.support import (
    FAIL,
    NO_RETRIES,
    RIGHT,
    WRONG,
    Policy,
    answer,
    block,
    config,
    logprobs_of,
    need,
    saved,
    trained,
)


class Servers:
    """Aborts each rollout's first call half-way, as at a weight update."""

    def __init__(self, policy):
        self._policy, self._rest = policy, {}

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        from verl.workers.rollout.replica import TokenOutput

        known = {"temperature", "top_p", "top_k", "repetition_penalty", "max_tokens", "stop_token_ids"}
        assert sampling_params.pop("logprobs") is True and sampling_params.keys() == known
        assert type(prompt_ids) is list and sampling_params["temperature"] == 0.8
        is_first = request_id not in self._rest
        ids = self._rest.get(request_id) or self._policy(prompt_ids)
        ids, self._rest[request_id] = (ids[:3], ids[3:]) if is_first else (ids, None)
        return TokenOutput(
            token_ids=ids,
            log_probs=logprobs_of(ids),
            stop_reason="aborted" if is_first else "completed",
            extra_fields=dict.fromkeys(["min_global_steps", "max_global_steps"], 4 if is_first else 5),
        )


class Queue:
    """Keeps what the worker puts into TransferQueue, which would need a Ray cluster."""

    def __init__(self):
        self.statuses, self.rows = {}, {}

    def init(self):
        pass

    async def async_kv_put(self, key, partition_id, tag):
        self.statuses[key] = tag["status"]

    async def async_kv_batch_put(self, keys, fields, tags, partition_id):
        assert fields.batch_size == (len(keys),)
        for at, (key, tag) in enumerate(zip(keys, tags, strict=True)):
            names = "responses", "loss_mask", "rollout_log_probs", "rm_scores"
            self.rows[key] = tag | {name: fields[name][at].tolist() for name in names}


def verl_config(folder):
    import hydra
    import verl
    from transformers import LlamaConfig

    entry = saved(folder) | {"pool_options": NO_RETRIES}
    LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(folder / "model")
    (folder / "model/chat_template.jinja").write_text(config()["model"]["chat_template"])
    loops = [{"name": "mimoagent", "_target_": "mimoagent.trainers.verl.AgentLoop", **entry}]
    (folder / "loops.yaml").write_text(json.dumps(loops))
    rollout = {"name": "vllm", "n": 3, "temperature": 0.8, "agent.default_agent_loop": "mimoagent"}
    rollout["agent.agent_loop_config_path"] = folder / "loops.yaml"
    overrides = [f"actor_rollout_ref.rollout.{key}={value}" for key, value in rollout.items()]
    overrides += [f"actor_rollout_ref.model.path={folder / 'model'}", "data.filter_overlong_prompts=false"]
    with hydra.initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        return hydra.compose("ppo_trainer", overrides), entry


async def test_the_worker_queues_each_sequence_and_no_failure(tmp_path, monkeypatch):
    need("verl")
    import transfer_queue
    from verl.experimental.agent_loop import AgentLoopWorker
    from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopWorkerTQ
    from verl.utils import tensordict_utils
    from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn

    queue = Queue()
    for name in ("init", "async_kv_put", "async_kv_batch_put"):
        monkeypatch.setattr(transfer_queue, name, getattr(queue, name))
    settings, entry = verl_config(tmp_path)
    # The actor's own class runs here, where the stand-in is.
    worker = AgentLoopWorkerTQ.__ray_metadata__.modified_class(settings, Servers(Policy(RIGHT, FAIL, WRONG)))
    prompts(entry["tasks"]).to_parquet(tmp_path / "train.parquet")
    row = RLHFDataset(str(tmp_path / "train.parquet"), worker.tokenizer, settings.data)[1]
    batch = tensordict_utils.get_tensordict(collate_fn([row | {"uid": "group"}]), {"global_steps": 5})
    await worker.generate_sequences(batch)
    await asyncio.gather(*worker.background_tasks)
    await (await shared(repr(list(entry.values())), None)).close()

    assert queue.statuses == {"group": "finished"}
    found = []
    for data in queue.rows.values():
        ids = trained(data["responses"], data["loss_mask"])
        assert trained(data["rollout_log_probs"], data["loss_mask"]) == logprobs_of(ids)
        found.append((sum(data["rm_scores"]), data["min_global_steps"], data["max_global_steps"], ids))
    assert sorted(found) == [
        (0, 4, 5, block(WRONG) + answer()),
        (0, 5, 5, answer()),
        (1, 4, 5, block(RIGHT) + answer()),
        (1, 5, 5, answer()),
    ]

    where = {"step": 0, "sample_index": 0, "rollout_n": 0, "validate": False}
    with pytest.raises(InputError, match="needs verl's default trainer"):
        await AgentLoopWorker(settings, None)._run_agent_loop({}, where, agent_name="mimoagent", **row)
