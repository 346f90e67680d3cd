"""Compares the logprobs of a `tokens` export with one forward pass of SmolLM2 over each row."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)


def differences(ids, row):
    sampled = torch.tensor(row["loss_mask"]).nonzero()[:, 0]
    with torch.no_grad():
        logits = model(ids[None], logits_to_keep=sampled - 1).logits[0]
    computed = logits.log_softmax(-1).gather(1, ids[sampled, None])[:, 0]
    return (computed - torch.tensor(row["logprobs"])[sampled]).abs()


rows = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
found = torch.cat([differences(torch.tensor(row["input_ids"]), row) for row in rows])
# The control: one wrong token, at the end of the first prompt, has to show.
wrong = torch.tensor(rows[0]["input_ids"])
wrong[rows[0]["loss_mask"].index(1) - 1] += 1
control = differences(wrong, rows[0]).max().item()
print(
    json.dumps(
        {"tokens": len(found), "max": found.max().item(), "mean": found.mean().item(), "control": control}
    )
)
