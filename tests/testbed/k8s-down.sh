#!/usr/bin/env bash
# Stop the cluster that k8s-up.sh started and delete its data. Programs and images stay in the cache.
. "$(dirname "$0")/lib.sh"

stop_cluster
