#!/usr/bin/env bash
# One Ray node, in the foreground: ray-node.sh DIR head|worker
# Run it in mount and UTS namespaces of its own, and a network namespace that has only loopback:
# Ray looks for outside and cloud metadata addresses.
set -euo pipefail
[ "$(ip -o link show up | grep -vc ' lo: ')" = 0 ] || { echo "this namespace has a way out" >&2; exit 1; }
ip link set lo up
hostname "$2"
if [ "$2" = head ]; then
  role=(--head --port 6379 --include-dashboard=false --temp-dir "$1/ray" --min-worker-port 20000 --max-worker-port 20999)
else
  role=(--address 127.0.0.1:6379 --min-worker-port 21000 --max-worker-port 21999)
fi
# The actors must do without the driver's files.
mount -t tmpfs none "$1/driver"
RAY_USAGE_STATS_ENABLED=0 ray start "${role[@]}" --node-ip-address 127.0.0.1 --num-cpus 1 --object-store-memory 100000000
touch "$1/$2.ready"
while :; do sleep 3600; done
