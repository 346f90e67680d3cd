"""The `task.toml` of Harbor's own examples of steps, MCP and skills."""

import json
import tomllib

from mimoagent import load_tasks
from tests.datasets.families import samples
from tests.support.tasks import harbor_task


@samples.needed
def test_each_loads_with_no_warning(tmp_path, caplog):
    for sample in map(json.loads, (samples.DATA / "harbor-manifests.jsonl").read_text().splitlines()):
        steps = tomllib.loads(sample["task_toml"]).get("steps", [])
        files = {f"steps/{step['name']}/instruction.md": "Work." for step in steps}
        files |= {"task.toml": sample["task_toml"], "environment/Dockerfile": "FROM a\n"}
        harbor_task(tmp_path, sample["name"], files=files)
    asked = [
        (
            len(row.task_steps),
            [each.transport for each in row.briefing().mcp_servers],
            row.manifest.environment.skills_dir or "",
        )
        for row in (task.row for task in load_tasks(tmp_path))
    ]
    assert sorted(asked) == [(1, [], "/skills"), (1, ["streamable-http"], ""), (3, [], "")]
    assert not caplog.text
