#!/usr/bin/env bash
# Start a second Docker engine, with Compose and the images testbed/busybox, testbed/debian and testbed/redis.
# It has a network namespace of its own, so its bridges and firewall rules leave the host's alone.
# docker-down.sh stops it. Installing needs micromamba.
#   eval "$(compose-up.sh STATE_DIR)"
. "$(dirname "$0")/lib.sh"

need docker.io iproute2 iptables
for program in compose:docker-compose redis:redis-server; do
  [[ -x $IMAGES/${program/://bin/} ]] && continue
  command -v micromamba >/dev/null || die "micromamba is needed to install ${program#*:}"
  micromamba create -qy -p "$IMAGES/${program%:*}" -c conda-forge "${program#*:}" >&2
done
export DOCKER_HOST=unix://$STATE/docker.sock DOCKER_CONFIG=$STATE/client
mkdir -p "$DOCKER_CONFIG/cli-plugins"
ln -sf "$IMAGES/compose/bin/docker-compose" "$DOCKER_CONFIG/cli-plugins/"

echo "{\"deprecated-key-path\": \"$STATE/key.json\"}" >"$STATE/daemon.json"
start dockerd unshare --net --mount sh -c 'mount -t tmpfs tmpfs /run; ip link set lo up; exec "$@"' sh \
  dockerd --config-file "$STATE/daemon.json" --host "$DOCKER_HOST" \
  --data-root "$STATE/data" --exec-root "$STATE/run" --pidfile "$STATE/run/pid"
await dockerd docker info

import_images
if ! docker image inspect testbed/redis &>/dev/null; then
  printf 'FROM testbed/debian\nCOPY bin /usr/local/bin\nCOPY lib /usr/local/lib\n' >"$IMAGES/redis/Dockerfile"
  docker build -q -t testbed/redis "$IMAGES/redis" >&2
fi

# A client of its own, so that a test can use both engines.
printf '#!/bin/sh\nDOCKER_HOST=%s DOCKER_CONFIG=%s exec docker "$@"\n' "$DOCKER_HOST" "$DOCKER_CONFIG" >"$STATE/docker"
chmod +x "$STATE/docker"
echo "export MIMOAGENT_TEST_COMPOSE_CLIENT=$STATE/docker"
