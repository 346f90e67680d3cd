#!/usr/bin/env bash
# Builds a look-alike image of each task family and runs all their tests, then those of the real Node, Go and
# Rust tasks. Needs npm, Go, and what tests/testbed/swebench_images.py needs. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
runners=${TESTBED_CACHE:-$HOME/.cache/mimoagent-testbed}/node-runners
npm install --prefix "$runners" --silent --no-audit --no-fund --ignore-scripts jest@29 mocha@10 vitest@2
export PATH=$runners/node_modules/.bin:$PATH MIMOAGENT_TEST_SLOW=1 MIMOAGENT_TEST_REQUIRE_ENGINES=1
uv run python -m tests.testbed.family_images
uv run --extra multi-swe-bench pytest tests/datasets/families tests/grading/test_other_runners.py "$@"
