"""Loads each `sft` export with `datasets`, and has TRL's SFTTrainer take one step of SmolLM2 on it."""

import json
import sys
import tempfile
from pathlib import Path

import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer
from trl.chat_template_utils import qwen3_chat_template

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def step(path, folder):
    kind = "parquet" if path.suffix == ".parquet" else "json"
    data = load_dataset(kind, data_files=str(path), split="train", cache_dir=folder)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    tokenizer.chat_template = qwen3_chat_template  # SmolLM2's own has no tools
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, num_hidden_layers=2)
    before = model.model.norm.weight.detach().clone()
    settings = SFTConfig(
        folder,
        max_steps=1,
        per_device_train_batch_size=1,
        max_length=None,
        assistant_only_loss=True,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    trainer = SFTTrainer(model, settings, train_dataset=data, processing_class=tokenizer)
    done = trainer.train()
    return {
        "steps": done.global_step,
        "loss": done.training_loss,
        "learned": not torch.equal(before, model.model.norm.weight),
        "messages": list(data["messages"]),
        "text": [tokenizer.decode(ids) for ids in trainer.train_dataset["input_ids"]],
    }


with tempfile.TemporaryDirectory() as folder:
    print(json.dumps([step(Path(path), folder) for path in sys.argv[1:]]))
