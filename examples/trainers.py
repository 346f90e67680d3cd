"""Teaches SmolLM2-135M-Instruct a task of two turns, with TRL's GRPOTrainer, on a CPU.

A sandbox holds one file, which names another. The policy has to read the first and create the second.
It needs Docker, the `tokens` extra and TRL.
"""

import argparse
import random
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from trl import GRPOConfig, GRPOTrainer

from mimoagent.trainers import prompts
from mimoagent.trainers.trl import RolloutFunction, reward

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINED_LAYERS = 6
TRAINING_WORDS = "apple river stone cloud horse table green music paper light bread train chair water glass"
HELD_OUT_WORDS = "tiger lemon ocean plant sugar metal brain shirt dream north queen radio snake tower wheel"
EXAMPLE = [
    {"role": "user", "content": "Read box"},
    {"role": "assistant", "content": "```bash\ncat box\n```"},
    {"role": "user", "content": "Create pear"},
    {"role": "assistant", "content": "```bash\ntouch pear\n```"},
]


def make_tasks(words: str, count: int) -> list[dict[str, Any]]:
    """The second name is only in the sandbox, so the policy has to read the first file or guess."""
    pairs = [(note, name) for note in words.split() for name in words.split() if note != name]
    return [
        {
            "instance_id": f"{note}-{name}",
            "system_prompt": "Use bash.",
            "messages": EXAMPLE,
            "problem_statement": f"Read {note}",
            "cwd": "/task",
            "setup_command": f"printf 'Create {name}' > {note}",
            "test_command": f"test -f {name}",
        }
        for note, name in random.Random(0).sample(pairs, count)
    ]


def train(seed: int, steps: int, image: str, output: str) -> None:
    config = {
        "agent": {
            "type": "fenced-agent",
            "step_limit": 2,
            "format_template": "",
            "instance_template": "{{ task }}",
            "show_tool_metadata": False,
        },
        "environment": {"environment_class": "docker", "image": image, "block_network": True},
        "model": {"max_sequence_length": 92},
    }
    training, held_out = make_tasks(TRAINING_WORDS, 200), make_tasks(HELD_OUT_WORDS, 24)

    # Training only the last layers saves most of the backward pass.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    model.model.layers[-TRAINED_LAYERS:].requires_grad_(True)
    arguments = GRPOConfig(
        output_dir=f"{output}/trainer",
        seed=seed,
        max_steps=steps,
        # With the usual momentum and a constant rate, the policy overshoots and creates a file in both turns.
        learning_rate=1.5e-4,
        lr_scheduler_type="linear",
        adam_beta1=0.5,
        per_device_train_batch_size=16,
        num_generations=4,
        num_generations_eval=1,
        temperature=0.7,
        max_completion_length=9,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
    )
    with RolloutFunction(config, training + held_out, batch_wait=120, output=output) as rollouts:
        trainer = GRPOTrainer(
            model, args=arguments, train_dataset=prompts(training), rollout_func=rollouts, reward_funcs=reward
        )

        def evaluate(when: str) -> None:
            model.eval()
            rewards = rollouts([task["instance_id"] for task in held_out], trainer)["mimoagent_reward"]
            graded = [each for each in rewards if each is not None]
            print(f"Seed {seed}, {when} training: {sum(graded):g} of {len(graded)} held-out tasks pass.")

        evaluate("before")
        trainer.train()
        evaluate("after")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="a new folder, which gets a run of rollouts for each seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--image", default="busybox")
    options = parser.parse_args()
    for seed in options.seeds:
        train(seed, options.steps, options.image, f"{options.output}/seed-{seed}")
