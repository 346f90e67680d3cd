"""The families' public samples, read in place."""

import pytest

from mimoagent import load_tasks, registry
from mimoagent.datasets.config import GradingConfig
from tests.testbed.family_images import DATA, read

FAMILIES = (
    *("swe-smith", "swe-gym", "swe-rebench", "swe-rebench-v2", "r2e-gym"),
    *("swe-bench-pro", "multi-swe-bench", "swe-bench-live"),
)
needed = pytest.mark.skipif(not DATA.is_dir(), reason="needs the samples of the task families")


def row_of(family, **changes):
    return read(family)[0] | changes


def dataset_of(row, **config):
    (task,) = load_tasks([row])
    return registry.resolve("dataset", task.dataset_type)(task.row, GradingConfig(**config))


def new_file(path, *lines):
    header = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)
