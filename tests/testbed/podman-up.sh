#!/usr/bin/env bash
# Make a private Podman, with the test images, that answers to the name `docker`. It has no daemon to stop.
#   eval "$(podman-up.sh STATE_DIR)"
. "$(dirname "$0")/lib.sh"

need podman runc
# Podman's default limits may be more than this machine allows.
cat >"$STATE/containers.conf" <<CONF
[containers]
default_ulimits = ["nofile=1024:$(ulimit -Hn)", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
tmp_dir = "$STATE/tmp"
[network]
network_config_dir = "$STATE/networks"
CONF
mkdir -p "$STATE/bin"
cat >"$STATE/bin/docker" <<CLIENT
#!/bin/sh
CONTAINERS_CONF=$STATE/containers.conf exec podman --root $STATE/data --runroot $STATE/run "\$@"
CLIENT
chmod +x "$STATE/bin/docker"
PATH=$STATE/bin:$PATH
import_images

echo "export PATH=$STATE/bin:\$PATH"
