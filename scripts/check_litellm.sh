#!/bin/sh
# Runs rollouts through a real LiteLLM proxy on loopback, in front of the scripted model.
# The proxy gets a virtual environment of its own, in $MIMOAGENT_TEST_LITELLM. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
export MIMOAGENT_TEST_LITELLM="${MIMOAGENT_TEST_LITELLM:-${XDG_CACHE_HOME:-$HOME/.cache}/mimoagent-litellm}"
if [ ! -x "$MIMOAGENT_TEST_LITELLM/bin/litellm" ]; then
    uv venv --quiet --allow-existing "$MIMOAGENT_TEST_LITELLM"
    uv pip install --quiet --python "$MIMOAGENT_TEST_LITELLM/bin/python" 'litellm[proxy]==1.108.22'
fi
exec uv run pytest tests/models/test_litellm.py "$@"
