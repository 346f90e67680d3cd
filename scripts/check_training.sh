#!/usr/bin/env bash
# Checks the exports with the libraries that read them: a forward pass in transformers, a step of TRL's
# SFTTrainer, and Harbor's validator. It needs the engines of tests/testbed/README.md, pi's payload and
# the `tokens` extra.
#   scripts/check_training.sh DIR [PYTEST_ARGUMENT...]
# DIR gets two virtual environments (about 2 GB), which later runs reuse. Harbor needs Python 3.12 or later.
set -euo pipefail
[[ $# -ge 1 && $1 != -* ]] || { echo "usage: ${0##*/} DIR [PYTEST_ARGUMENT...]" >&2; exit 2; }
mkdir -p "$1"
dir=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."

# environment NAME PYTHON REQUIREMENT...
environment() {
  local venv=$dir/$1 python=$2; shift 2
  [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
  "$venv/bin/pip" install -q --disable-pip-version-check --no-compile "$@"
}
environment torch-venv "${TORCH_PYTHON:-python3}" torch==2.13.0 trl==1.20.0 transformers==5.27.1 datasets==5.2.0
# The validator needs only pydantic, not the rest of Harbor's dependencies.
environment harbor-venv "${HARBOR_PYTHON:-python3.12}" pydantic
environment harbor-venv "${HARBOR_PYTHON:-python3.12}" --no-deps harbor==0.26.0

export MIMOAGENT_TEST_TORCH_PYTHON=$dir/torch-venv/bin/python MIMOAGENT_TEST_HARBOR_PYTHON=$dir/harbor-venv/bin/python
export MIMOAGENT_TEST_REQUIRE_ENGINES=1
exec python -m pytest -rP tests/training/test_{llama,token_model,formats}.py "$@"
