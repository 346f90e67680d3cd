"""Samples batches of replies from the policy of a `GRPOTrainer`, with its vLLM or with the model itself."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import takewhile
from typing import Any

from mimoagent.models.tokens import EngineReply, EngineRequest
from mimoagent.trainers.rollouts import reply_length

_Samples = list[tuple[list[int], list[float]]]


def tokenizer_of(trainer: Any) -> Any:
    """A model that also reads images has a processor, which holds the tokenizer."""
    return getattr(trainer.processing_class, "tokenizer", trainer.processing_class)


def serve(trainer: Any, next_batch: Callable[[], list[tuple[EngineRequest, Future[EngineReply]]]]) -> None:
    """Answers calls until no process has any.

    Sampling may need every process, so one that has no calls left samples a filler beside the others.
    """
    from accelerate.utils import gather_object

    sample = _with_vllm if trainer.args.use_vllm else _with_model
    filler = EngineRequest([tokenizer_of(trainer).eos_token_id], 1, {}, (), "")
    while any(gather_object([bool(calls := next_batch())])):
        samples = sample(trainer, [request for request, _ in calls] or [filler])
        for (request, reply), (ids, logprobs) in zip(calls, samples, strict=False):
            length = reply_length(ids, request)
            reply.set_result(EngineReply(ids[:length], logprobs[:length]))


def _with_vllm(trainer: Any, requests: Sequence[EngineRequest]) -> _Samples:
    prompts = [list(request.prompt) for request in requests]
    _, ids, logprobs, *_ = trainer.vllm_generation.generate(prompts=prompts, images=None, num_generations=1)
    return [(list(row), [top[0] for top in tops]) for row, tops in zip(ids, logprobs, strict=True)]


def _with_model(trainer: Any, requests: Sequence[EngineRequest]) -> _Samples:
    import torch
    from trl.models import unwrap_model_for_generation

    settings = trainer.generation_kwargs | {
        "max_new_tokens": max(request.max_tokens or 1 for request in requests),
        "eos_token_id": list(requests[0].stop_ids) or None,
    }
    # Asking `generate` for its scores would keep the whole vocabulary's for every token.
    latest: list[Any] = []
    logprobs: list[Any] = []

    def keep_scores(_: Any, scores: Any) -> Any:
        latest.append(scores)
        return scores

    def note_choice(ids: Any, *_: Any, **__: Any) -> Any:
        logprobs.append((latest.pop() / trainer.args.temperature).log_softmax(-1).gather(1, ids[:, -1:]))
        return torch.zeros(len(ids), dtype=torch.bool, device=ids.device)

    unwrapped = unwrap_model_for_generation(
        trainer.model_wrapped,
        trainer.accelerator,
        gather_deepspeed3_params=trainer.args.ds3_gather_for_generation,
        generation_kwargs=settings,
        gradient_checkpointing_kwargs=trainer.args.gradient_checkpointing_kwargs,
    )
    gathered = trainer._dist.summon_full_params(trainer.model_wrapped, recurse=False)  # FSDP needs this.
    with unwrapped as model, torch.no_grad(), gathered:
        inputs = _inputs(model, [list(request.prompt) for request in requests], tokenizer_of(trainer))
        output = model.generate(
            **inputs,
            **settings | {"use_cache": True},
            logits_processor=[keep_scores],
            stopping_criteria=[note_choice],
        )
    sampled = output[:, inputs["input_ids"].shape[1] :]
    return list(zip(sampled.tolist(), torch.cat(logprobs, dim=1).tolist(), strict=True))


def _inputs(model: Any, prompts: list[list[int]], tokenizer: Any) -> dict[str, Any]:
    """What all prompts start with, such as the system prompt and the tools, is computed only once."""
    import torch
    from transformers.cache_utils import DynamicCache, DynamicLayer

    cache = DynamicCache(config=model.config)
    # The padding then comes after the shared start, and only full attention ignores a gap there.
    can_share = all(type(layer) is DynamicLayer for layer in cache.layers)
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False) if can_share else ()
    shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    rests = tokenizer.pad({"input_ids": [prompt[len(shared) :] for prompt in prompts]}, padding_side="left")
    inputs = {
        name: torch.tensor([start + rest for rest in rests[name]], device=model.device)
        for name, start in (("input_ids", shared), ("attention_mask", [1] * len(shared)))
    }
    if not shared:
        return inputs
    model(inputs["input_ids"][:1, : len(shared)], cache=cache, use_cache=True, logits_to_keep=1)
    cache.batch_repeat_interleave(len(prompts))
    return inputs | {"cache": cache}
