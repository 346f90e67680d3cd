#!/usr/bin/env bash
# Installs the 13 coding CLIs that package registries have, and tests each in containers with no network.
# It needs the Docker engine of tests/testbed/README.md. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

export MIMOAGENT_TEST_CACHE=${MIMOAGENT_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mimoagent}
MIMOAGENT_CACHE_DIR=$MIMOAGENT_TEST_CACHE uv run mimoagent payload \
    claude-code codex dsh grok hermes kilocode kimi-cli kimi-code mini-swe-agent omp openclaw opencode pi
MIMOAGENT_TEST_ALL_CLIS=1 MIMOAGENT_TEST_REQUIRE_ENGINES=1 exec uv run pytest tests/agents/blackbox "$@"
