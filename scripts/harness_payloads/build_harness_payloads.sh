#!/usr/bin/env bash
# Usage: build_harness_payloads.sh [NAME[@VERSION] ...]
# Runs `mimoagent payload`. The archives go to $BBH_OUT, and the cache is $BBH_CACHE if that is set.
set -euo pipefail

[ $# -gt 0 ] || set -- dsh grok hermes kilocode kimi-cli kimi-code mini-swe-agent omp openclaw opencode
[ -z "${BBH_CACHE:-}" ] || export MIMOAGENT_CACHE_DIR=$BBH_CACHE
[ -z "${NPM_REG:-}" ] || export NPM_REGISTRY=$NPM_REG

mimoagent=(mimoagent)
command -v mimoagent >/dev/null || mimoagent=(uv run --project "$(dirname "$0")/../.." mimoagent)
exec "${mimoagent[@]}" payload --output "${BBH_OUT:-./dist/harness_payloads}" "$@"
