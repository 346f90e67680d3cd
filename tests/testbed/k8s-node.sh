# shellcheck shell=bash
# Process 1 of the namespaces that k8s-up.sh makes, run in STATE_DIR/node with the name of the
# pods' cgroup as $1. When it exits, the kernel ends every daemon and pod and drops their mounts.
set -euo pipefail
[[ $$ == 1 ]] || { echo "use k8s-up.sh" >&2; exit 1; }
trap exit TERM
cgroup=$1 ip=10.200.0.1 service=10.202.0.1

hostname testbed
ip link set lo up
ip address add $ip/32 dev lo # Kubernetes refuses 127.0.0.1 as a node's address
ip address add $service/32 dev lo

# Keep hard-coded paths off the host.
for dir in /run /var/lib /var/log; do mount -t tmpfs tmpfs $dir; done
mount --make-rshared /
# kubelet would set these for the whole machine. Show it the values that it wants instead.
for s in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  echo "${s#*=}" >"/run/${s##*/}" && mount --bind "/run/${s##*/}" "/proc/sys/${s%=*}"
done
for dir in $(findmnt -nlo TARGET -t cgroup,cgroup2); do mkdir -p "$dir/$cgroup"; done

mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "isGateway": true,
 "ipam": {"type": "host-local", "subnet": "10.201.0.0/24", "routes": [{"dst": "$service/32"}]}}]}
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$PWD/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "testbed/pause:latest"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$PWD/containerd.sock
authentication: {x509: {clientCAFile: $PWD/ca.crt}}
cgroupRoot: /$cgroup
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
podLogsDir: $PWD/pod-logs
evictionHard: {memory.available: 100Mi} # no disk thresholds: the disk is not ours alone
imageGCHighThresholdPercent: 100 # a collected image could not be pulled again
END

run() { "$@" >"$1.log" 2>&1 & }
retry() { until "$@" &>/dev/null; do sleep 0.2; done; }

run socat UNIX-LISTEN:api.sock,fork,backlog=512 TCP:127.0.0.1:6443,nodelay
# In place of kube-proxy, so that pods can reach the API's service as they do in any cluster.
socat TCP-LISTEN:443,bind=$service,fork TCP:127.0.0.1:6443 >service.log 2>&1 &
run containerd --config containerd.toml
run etcd --data-dir etcd --unsafe-no-fsync
run kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $ip \
  --service-cluster-ip-range 10.202.0.0/24 --authorization-mode RBAC --allow-privileged \
  --tls-cert-file tls.crt --tls-private-key-file tls.key --client-ca-file ca.crt \
  --kubelet-client-certificate tls.crt --kubelet-client-key tls.key \
  --kubelet-preferred-address-types InternalIP --service-account-issuer testbed \
  --service-account-key-file tls.crt --service-account-signing-key-file tls.key

retry test -S containerd.sock
for dir in images/*; do
  tar -C "$dir" -ch . | ctr -a containerd.sock -n k8s.io images import -
done
touch imported

retry kubectl --kubeconfig kubeconfig get --raw /readyz
common=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
run kube-scheduler "${common[@]}"
run kube-controller-manager "${common[@]}" --root-ca-file ca.crt \
  --service-account-private-key-file tls.key --flex-volume-plugin-dir /run/flex
run kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir "$PWD/kubelet" \
  --node-ip $ip --volume-plugin-dir /run/flex --containerd "$PWD/containerd.sock"

wait -n || true
echo "a daemon exited, see $PWD/*.log" >&2
