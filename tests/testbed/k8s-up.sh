#!/usr/bin/env bash
# Start a one-node Kubernetes with the images testbed/busybox, testbed/debian and testbed/nobody.
# It runs in its own namespaces (see k8s-node.sh) and has no route out; only the API is
# relayed to a free port on 127.0.0.1. Every start gives an empty cluster.
#   eval "$(k8s-up.sh STATE_DIR)"
here=$(dirname "$(realpath "$0")")
. "$here/lib.sh"
[[ $STATE != @(/run|/var/lib|/var/log)/* ]] || die "the node hides /run, /var/lib and /var/log"

need containerd runc containernetworking-plugins iproute2 openssl procps python3 socat
programs=$IMAGES/kubernetes
if [[ ! -x $programs/bin/kubelet ]]; then
  command -v micromamba >/dev/null || die "micromamba is needed to install Kubernetes"
  micromamba create -qy -p "$programs" -c conda-forge \
    kubernetes-{server,node,client}=1.34 etcd >&2
fi
export PATH=$programs/bin:$PATH KUBECONFIG=$STATE/kubeconfig KUBECACHEDIR=$STATE/node/cache

# image NAME ROOTFS CMD_JSON [USER]: lay out a one-layer image archive for k8s-node.sh to import.
image() (
  tarball=$(rootfs "$2")
  mkdir -p "images/$1" && cd "images/$1" && ln -s "$tarball" layer.tar
  cat >config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Cmd": $3, "User": "${4-}",
  "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c-64)"]}}
END
  echo "[{\"Config\": \"config.json\", \"Layers\": [\"layer.tar\"],
    \"RepoTags\": [\"testbed/$1:latest\"]}]" >manifest.json
)

# config_for PORT: an administrator's configuration for the API on that port.
config_for() {
  cat <<END
apiVersion: v1
kind: Config
current-context: testbed
contexts: [{name: testbed, context: {cluster: testbed, user: admin, namespace: default}}]
clusters: [{name: testbed, cluster: {server: "https://127.0.0.1:$1", certificate-authority: $PWD/ca.crt}}]
users: [{name: admin, user: {client-certificate: $PWD/tls.crt, client-key: $PWD/tls.key}}]
END
}

if ! running node || ! running relay; then
  stop_cluster
  mkdir -m 700 "$STATE/node" && cd "$STATE/node"
  image pause busybox '["sh", "-c", "trap exit TERM; while :; do sleep 86400 & wait; done"]'
  image busybox busybox '["/bin/sh"]'
  image nobody busybox '["/bin/sh"]' nobody
  image debian debian '["/bin/sh"]'

  # One throwaway certificate serves every component, as server and as client.
  req=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  "${req[@]}" -keyout ca.key -out ca.crt -subj /CN=testbed-ca \
    -addext keyUsage=critical,keyCertSign 2>openssl.log
  "${req[@]}" -keyout tls.key -out tls.crt -subj /O=system:masters/CN=admin -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:10.200.0.1 2>>openssl.log

  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  config_for 6443 >kubeconfig
  config_for "$port" >"$KUBECONFIG"
  start relay socat "TCP-LISTEN:$port,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=512" "UNIX:$PWD/api.sock"
  start unshare unshare --net --mount --uts --pid --fork --kill-child --mount-proc \
    bash "$here/k8s-node.sh" "$CGROUP"
  await unshare pgrep -P "$(pid_of unshare)"
  record node "$(pgrep -P "$(pid_of unshare)")"
fi

schedulable() {
  [[ -f $STATE/node/imported ]] && kubectl get serviceaccount default &&
    [[ $(kubectl get node testbed -o \
      'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}
await unshare schedulable

echo "export MIMOAGENT_TEST_KUBECONFIG=$KUBECONFIG"
