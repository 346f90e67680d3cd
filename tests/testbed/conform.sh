#!/usr/bin/env bash
# Run the conformance suite on a private engine that CI does not have. Further arguments go to pytest.
#   conform.sh podman|gvisor STATE_DIR
set -euo pipefail
here=$(dirname "$(realpath "$0")") engine=$1 state=$2
shift 2
variables=$("$here/$engine-up.sh" "$state")
eval "$variables"
tests="debian or busybox"
if [[ $engine == gvisor ]]; then
  trap '"$here/docker-down.sh" "$state"' EXIT
  # Debian 12's `ls` fails on Debian 12's runsc, so the tests that call it run on busybox alone.
  tests="busybox or (debian and not same_time and not keep_their_bytes)"
  # That runsc also lets a command kill process 1.
  tests="($tests) and not first_process"
fi
cd "$here/../.."
MIMOAGENT_TEST_REQUIRE_ENGINES=1 pytest tests/environments/test_{conformance,hostile}.py -k "$tests" "$@"
