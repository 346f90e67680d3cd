"""What a step of the token-in model costs as its history grows, in whole rollouts with their records.

The engine is a function that answers at once, so nothing is sent. Each step adds about 100 tokens, which is
the harder case: a long history is then one of many messages. The figures go to `figures.txt`.
"""

import asyncio
import itertools
import json
import random
import sys
import time
from pathlib import Path
from statistics import median

from canned_tool import CannedTool
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import mimoagent
from mimoagent.models.tokens import TokenConfig, TokenModel

SHORT, LONG = 1_000, 100_000
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LAYOUTS = {
    "a renderer": {"renderer": "qwen3"},
    "a chat template": {"chat_template": TEMPLATE, "tool_format": "hermes"},
}
CALL = f"<tool_call>\n{json.dumps({'name': 'bash', 'arguments': {'command': 'next'}})}\n</tool_call>"
chance = random.Random(0)
WORDS = ["".join(chance.choices("abcdefghijklmnop", k=4)) for _ in range(500)]


def text_of(tokens: int) -> str:
    return " ".join(chance.choices(WORDS, k=tokens))


def train_tokenizer() -> PreTrainedTokenizerFast:
    """It has one token for each of `WORDS`, and Qwen3's markers."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    backend.train_from_iterator([text_of(10_000), CALL, TEMPLATE], trainer)
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    backend.add_tokens(
        [f"<{end}{tag}>" for tag in ("think", "tool_call", "tool_response") for end in ("", "/")]
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|endoftext|>")


class ShortTool(CannedTool):
    async def run(self, arguments: CannedTool.Arguments) -> mimoagent.ToolResult:
        return mimoagent.ToolResult(text_of(70))


async def roll_out(layout: dict[str, str], prompts: list[str], until: int) -> list[tuple[int, float]]:
    """Runs each prompt until it has `until` tokens. Gives each call's tokens and the processor's clock."""
    calls = []
    go_on, stop = (tokenizer.encode(text + "<|im_end|>") for text in (CALL, "Done."))

    async def engine(request: mimoagent.EngineRequest) -> mimoagent.EngineReply:
        calls.append((len(request.prompt), time.process_time()))
        ids = go_on if len(request.prompt) < until else stop
        return mimoagent.EngineReply(ids, [-0.5] * len(ids))

    config = {
        "agent": {"tools": [ShortTool], "step_limit": 10_000},
        "environment": {"environment_class": "none"},
        "model": {"protocol": "tokens", "tokenizer": tokenizer, "engine": engine, **layout},
    }
    rows = [{"instance_id": str(number), "problem_statement": text} for number, text in enumerate(prompts)]
    results = await mimoagent.run_rollouts_async(config, rows, output=f"run-{next(numbers)}", workers=1)
    assert [result.stop_reason for result in results] == ["finished"] * len(rows), results
    return calls


async def step_seconds(layout: dict[str, str], runs: int) -> dict[int, float]:
    calls = []
    for _ in range(runs):
        calls += await roll_out(layout, ["Go."] * 10, SHORT * 3 // 2)
        calls += await roll_out(layout, ["Go."], LONG * 21 // 20)
    steps = [
        (after[0], after[1] - before[1]) for before, after in itertools.pairwise(calls) if after > before
    ]
    return {
        size: median(seconds for tokens, seconds in steps if abs(tokens - size) < margin)
        for size, margin in ((SHORT, SHORT / 2), (LONG, LONG / 20))
    }


async def longest_hold(layout: dict[str, str]) -> tuple[float, float]:
    """A prompt of `LONG` new tokens: the processor time to its ids, and the most of it between two ticks.

    The ticks are on the event loop, and measure the processor's time so that a busy machine adds little.
    """
    keys = {"protocol": "tokens", "tokenizer": tokenizer, "engine": _end_at_once, **layout}
    model = TokenModel(TokenConfig(**keys))
    await model.start()
    query = asyncio.ensure_future(model.query([{"role": "user", "content": text_of(LONG)}]))
    ticks = [time.process_time()]
    while not query.done():
        await asyncio.sleep(0.001)
        ticks.append(time.process_time())
    assert query.result().usage.input_tokens >= LONG
    return ticks[-1] - ticks[0], max(after - before for before, after in itertools.pairwise(ticks))


async def _end_at_once(request: mimoagent.EngineRequest) -> mimoagent.EngineReply:
    return mimoagent.EngineReply(request.stop_ids[:1], [-0.5])


async def main(runs: int) -> None:
    lines = []
    for name, layout in LAYOUTS.items():
        step = await step_seconds(layout, runs)
        whole, hold = map(median, zip(*[await longest_hold(layout) for _ in range(runs)], strict=True))
        lines += [
            f"With {name}, a step takes the processor {step[SHORT] * 1000:.2f} ms at {SHORT:,} tokens and "
            f"{step[LONG] * 1000:.2f} ms at {LONG:,}: {step[LONG] / step[SHORT]:.2f} times as long.\n",
            f"  Tokenizing {LONG:,} at once takes {whole * 1000:.0f} ms, "
            f"and the event loop waits at most {hold * 1000:.0f} ms.\n",
        ]
    Path("figures.txt").write_text("".join(lines))


tokenizer, numbers = train_tokenizer(), itertools.count()
asyncio.run(main(int(sys.argv[1])))
