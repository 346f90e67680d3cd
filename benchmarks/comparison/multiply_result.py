"""Makes a results.jsonl for all but the last of rows.jsonl, from the one real result in run/."""

import json
from pathlib import Path

from mimoagent import load_tasks

result = json.loads(Path("run/results.jsonl").read_text())
with Path("results.jsonl").open("w") as file:
    for task in load_tasks("rows.jsonl")[:-1]:
        own = {"instance_id": task.id, "unit_id": task.id, "task_digest": task.digest()}
        file.write(json.dumps(result | own) + "\n")
