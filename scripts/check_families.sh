#!/usr/bin/env bash
# Builds a look-alike image of each task family, and runs all their tests. Needs what
# tests/testbed/swebench_images.py needs. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
uv run python -m tests.testbed.family_images
MIMOAGENT_TEST_REQUIRE_ENGINES=1 uv run --extra multi-swe-bench pytest tests/datasets/families "$@"
