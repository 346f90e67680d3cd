#!/usr/bin/env bash
# Checks the adapters against the real TRL, verl and Tinker cookbook, on a CPU.
#   scripts/check_trainers.sh DIR [PYTEST_ARGUMENT...]
# DIR gets two virtual environments, because verl needs an older transformers. Later runs reuse them.
# It needs uv, and Python 3.11 or 3.12 as python3 or as TORCH_PYTHON.
set -euo pipefail
[[ $# -ge 1 && $1 != -* ]] || { echo "usage: ${0##*/} DIR [PYTEST_ARGUMENT...]" >&2; exit 2; }
mkdir -p "$1"
dir=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."

# environment NAME REQUIREMENT...
environment() {
  local venv=$dir/$1; shift
  [[ -x $venv/bin/pip ]] || "${TORCH_PYTHON:-python3}" -m venv "$venv"
  # pip's own settings choose the build of PyTorch, such as one for CPUs.
  "$venv/bin/pip" install -q --disable-pip-version-check --no-compile torch==2.13.0
  uv pip install -q -p "$venv" -e '.[tokens]' torch==2.13.0 pytest pytest-asyncio pytest-timeout hypothesis "$@"
}
environment trl-venv trl==1.20.0 transformers==5.27.1
environment verl-venv verl==0.9.1 TransferQueue==0.1.11 tinker==0.43.0 \
  blobfile cachetools chz fastapi pyrage termcolor uvicorn
# The cookbook's renderers are left out, because mimoagent renders the prompts.
uv pip install -q -p "$dir/verl-venv" --no-deps tinker-cookbook==0.8.1

export MIMOAGENT_TEST_REQUIRE_TRAINERS=1
status=0
"$dir/trl-venv/bin/python" -m pytest tests/trainers/test_trl.py "$@" || status=1
"$dir/verl-venv/bin/python" -m pytest tests/trainers/test_{verl,tinker}.py "$@" || status=1
exit $status
