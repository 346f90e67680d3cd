import json

import pytest

from mimoagent import load_tasks
from mimoagent.errors import InputError
from tests.testbed.swebench_images import DATA

SAMPLES = DATA.with_name("families")
FAMILIES = (
    *("swe-smith", "swe-gym", "swe-rebench", "swe-rebench-v2", "r2e-gym"),
    *("swe-bench-pro", "multi-swe-bench", "swe-bench-live"),
)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the samples of the task families")
@pytest.mark.parametrize("edit", [{}, {"test_command": "true"}, {"eval_script": "true"}])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_row_is_refused_by_name_even_if_edited(family, edit):
    for line in (SAMPLES / f"{family}.jsonl").read_text().splitlines():
        with pytest.raises(InputError, match=f"this is a {family} row"):
            load_tasks([json.loads(line) | edit])
