#!/usr/bin/env bash
# Start a private Docker engine whose containers run on gVisor. Stop it with docker-down.sh.
#   eval "$(gvisor-up.sh STATE_DIR)"
. "$(dirname "$0")/lib.sh"

need runsc
exec 9>&- # docker-up.sh takes the lock itself
# The engine has no bridge, so gVisor gets only a loopback of its own.
export DAEMON_KEYS='"default-runtime": "runsc",
  "runtimes": {"runsc": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"]}}'
exec "$(dirname "$0")/docker-up.sh" "$STATE"
