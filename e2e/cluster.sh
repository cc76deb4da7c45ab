#!/usr/bin/env bash
# A real one-node Kubernetes cluster with no Docker and no registry. Needs root, cgroup v1 and what prepare.sh installs.
#   cluster.sh up [control-plane] | buildah ARG... | load IMAGE... | exec CMD... | down
# It lives in private network, mount, PID and cgroup namespaces with no route out: reach it through `exec`.
set -euo pipefail
SELF=$(realpath "$0"); HERE=$(dirname "$SELF")
source "$HERE/settings.sh"
S=$CACHE/cluster; PKI=$S/pki; NODE=e2e; DNS_IP=$NODE_IP; CG=mortise-e2e
export KUBECONFIG=$S/super-admin.conf CONTAINERD_ADDRESS=$S/containerd.sock CONTAINERD_NAMESPACE=k8s.io
export HELM_CACHE_HOME=$S/helm HELM_CONFIG_HOME=$S/helm KUBECACHEDIR=$S/kubecache
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy

say() { printf '%5.1fs %s\n' "$(awk "BEGIN{print $EPOCHREALTIME-$T0}")" "$*"; }
start() {
  local name=$1; shift
  setsid -f sh -c 'echo $$ >"$0"; exec "$@"' "$S/$name.pid" "$@" </dev/null >"$S/log/$name.log" 2>&1
}
await() {
  local what=$1 end=$((SECONDS + 90)); shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "timed out: $what (logs in $S/log)" >&2; exit 1; }
    sleep 0.3
  done
  say "$what"
}
alive() { [[ -s $S/pid ]] && grep -qsF _isolate "/proc/$(<"$S/pid")/cmdline"; }
init_pid() { pgrep -P "$(<"$S/pid")"; }
inside() {
  alive || { echo "cluster is not up" >&2; exit 1; }
  nsenter -t "$(init_pid)" -n -m -p -u -i -C --wdns="$PWD" "$@"
}

# Runs on the host. Each cgroup is a child of the caller's, so the caller's limits still bind the pods.
hold() {
  while IFS=: read -r _ ctl path; do
    local name=${ctl#name=}; local dir=/sys/fs/cgroup/${name:-unified}${path%/}/$CG
    mkdir -p "$dir"; echo "$dir" >>"$S/cgroups"
    if [[ $ctl == cpuset ]]; then for f in cpus mems; do cat "$dir/../cpuset.$f" >"$dir/cpuset.$f"; done; fi
    echo $$ >"$dir/cgroup.procs"
  done <<<"$(</proc/self/cgroup)"
  echo $$ >"$S/pid"
  exec unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc catatonit -- "$SELF" _isolate
}

# Runs as the first process in the new namespaces. Nothing here is visible to the host.
isolate() {
  hostname $NODE
  umount -R /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ ctl _; do
    local name=${ctl#name=}; local dir=/sys/fs/cgroup/${name:-unified}; mkdir "$dir"
    case $ctl in
      '') mount -t cgroup2 cgroup2 "$dir" ;;
      name=*) mount -t cgroup -o "none,$ctl" cgroup "$dir" ;;
      *) mount -t cgroup -o "$ctl" cgroup "$dir" ;;
    esac
  done </proc/self/cgroup
  # kubelet, containerd and CNI have fixed paths under these.
  for d in var/log var/lib; do mkdir -p "$S/fs/$d"; done
  mount -t tmpfs tmpfs /run; mount --bind "$S/fs/var/log" /var/log; mount --bind "$S/fs/var/lib" /var/lib
  # kubelet would rewrite these machine-wide settings; give it private files instead.
  for kv in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local f=/run/sysctl-${kv//[\/=]/_}; echo "${kv#*=}" >"$f"; mount --bind "$f" "/proc/sys/${kv%=*}"
  done
  printf 'nameserver %s\n' $DNS_IP >/run/resolv.conf; mount --bind /run/resolv.conf /etc/resolv.conf
  mount --make-rshared /
  ip link set lo up
  ip link add cni0 address 02:00:0a:f4:00:01 type bridge
  ip addr add $NODE_IP/24 dev cni0; ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0   # no default route: nothing can leave
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  touch "$S/isolated"
  exec sleep infinity
}

join_cgroups() { for f in /sys/fs/cgroup/*/cgroup.procs; do echo $$ >"$f"; done; }

control_plane() {
  join_cgroups
  cat >"$S/kubeadm.yaml" <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $NODE_IP}
nodeRegistration: {name: $NODE, criSocket: "unix://$CONTAINERD_ADDRESS"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short | grep -oE 'v[0-9]+\.[0-9]+\.[0-9]+')
certificatesDir: $PKI
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 10.96.0.0/16}
END
  { kubeadm init phase certs all --config "$S/kubeadm.yaml"
    kubeadm init phase kubeconfig all --config "$S/kubeadm.yaml" --kubeconfig-dir "$S"; } >"$S/log/kubeadm.log" 2>&1
  start etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379
  start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --bind-address $NODE_IP --advertise-address $NODE_IP --service-cluster-ip-range 10.96.0.0/16 \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
    --client-ca-file "$PKI/ca.crt" --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --kubelet-client-certificate "$PKI/apiserver-kubelet-client.crt" --kubelet-client-key "$PKI/apiserver-kubelet-client.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$PKI/sa.pub" --service-account-signing-key-file "$PKI/sa.key"
  await "apiserver ready" kubectl get --raw /readyz
  kubectl create clusterrolebinding apiserver-to-kubelet --clusterrole system:kubelet-api-admin \
    --user kube-apiserver-kubelet-client >/dev/null   # for kubectl logs, exec and port-forward
  # The long grace period keeps the node Ready while a test freezes the API server.
  start controller-manager kube-controller-manager --kubeconfig "$S/controller-manager.conf" --secure-port 0 \
    --leader-elect=false --use-service-account-credentials --root-ca-file "$PKI/ca.crt" \
    --service-account-private-key-file "$PKI/sa.key" --flex-volume-plugin-dir "$S/volumeplugins" \
    --kube-api-qps 200 --kube-api-burst 300 --node-monitor-grace-period 10m
  start scheduler kube-scheduler --kubeconfig "$S/scheduler.conf" --secure-port 0 --leader-elect=false
  await "controllers running" kubectl get serviceaccount default
}

node() {
  join_cgroups
  mkdir -p "$S/cni"
  cat >"$S/cni/10-bridge.conflist" <<END
{"cniVersion": "1.0.0", "name": "e2e", "plugins": [{"type": "bridge", "bridge": "cni0", "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24", "gateway": "$NODE_IP"}]],
           "routes": [{"dst": "0.0.0.0/0", "gw": "$NODE_IP"}]}}]}
END
  cat >"$S/containerd.toml" <<END
version = 2
root = "$S/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "$CONTAINERD_ADDRESS"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:e2e"
restrict_oom_score_adj = true  # never ask for a score below our own; that needs CAP_SYS_RESOURCE
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$S/cni"
END
  cat >"$S/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $NODE_IP
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
clusterDNS: [$DNS_IP]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: $S/volumeplugins
imageGCHighThresholdPercent: 100  # a collected image could not be pulled again
evictionHard: {memory.available: 100Mi, nodefs.available: 0%, imagefs.available: 0%}
END
  cat >"$S/Corefile" <<END
cluster.local:53 {
  bind $DNS_IP
  errors
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG $(kubectl config current-context)
    ttl 1
  }
}
END
  start containerd containerd --config "$S/containerd.toml"
  await "containerd ready" test -S "$CONTAINERD_ADDRESS"
  ctr images import "$S/pause.tar" >/dev/null
  start kubelet kubelet --config "$S/kubelet.yaml" --kubeconfig "$S/kubelet.conf" --node-ip $NODE_IP
  await "node Ready" kubectl wait --for=condition=Ready node/$NODE --timeout=1s
  # With no conntrack limit of its own it leaves the machine's alone.
  start kube-proxy kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables \
    --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0 --oom-score-adj 0
  start coredns coredns -conf "$S/Corefile"
  kubectl apply -f - >/dev/null <<END
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: traefik, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}
spec: {controller: traefik.io/ingress-controller}
END
  start traefik traefik --global.checknewversion=false --global.sendanonymoususage=false \
    --entrypoints.web.address=:80 --entrypoints.websecure.address=:443 --entrypoints.websecure.http.tls \
    --providers.kubernetesingress --providers.providersthrottleduration=100ms \
    --providers.kubernetesingress.ingressendpoint.ip=$NODE_IP --ping.entrypoint=web
  await "Service by DNS name" curl -fm2 --cacert "$PKI/ca.crt" https://kubernetes.default.svc.cluster.local/readyz
  await "ingress ready" curl -fm2 http://127.0.0.1/ping
}

# Images live in a store under CACHE that outlasts `down`.
store() { buildah --root "$CACHE/images" --runroot "$CACHE/images-run" --storage-driver overlay "$@"; }
pause_image() {
  local c; c=$(store from scratch)
  store copy -q "$c" "$(realpath "$(command -v catatonit)")" /pause
  store config --entrypoint '["/pause", "-P"]' --cmd '' "$c"
  store commit -q --rm "$c" "docker-archive:$S/pause.tar:localhost/pause:e2e"
}

# Layers that the node has are left out, so after a change to the code only megabytes are moved.
load() {
  local repository=${1%:*} # its tags share a layout, and so the layers that they have in common
  local layout=$S/layouts/${repository//\//-}
  mkdir -p "$layout"
  for image; do "$SELF" buildah push --quiet --disable-compression "$image" "oci:$layout:$image"; done
  tar --create --directory "$layout" --exclude-from <(inside ctr content ls --quiet | cut -d: -f2) oci-layout index.json blobs |
    inside ctr images import - >/dev/null
}

down() {
  if alive; then
    kill -KILL "$(init_pid)"   # ends the PID namespace: every daemon and pod, and their mounts and links
    while alive; do sleep 0.1; done
  fi
  if [[ -f $S/cgroups ]]; then
    while read -r dir; do
      for _ in {1..50}; do [[ -d $dir ]] || break; find "$dir" -depth -type d -delete 2>/dev/null || sleep 0.1; done
    done <"$S/cgroups"
  fi
  rm -rf --one-file-system "$S"
}

case ${1:-} in
  up)
    if alive; then echo "already up" >&2; exit 1; fi
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
      echo "This cluster needs cgroup v1. Use another one, such as kind's: see e2e/run --help." >&2; exit 1
    fi
    down; export T0=$EPOCHREALTIME; mkdir -p "$S/log"
    start hold "$SELF" _hold
    await "namespaces ready" test -e "$S/isolated"
    inside "$SELF" _control_plane
    if [[ ${2:-} != control-plane ]]; then unshare -m "$SELF" _pause_image >/dev/null; inside "$SELF" _node; fi ;;
  buildah) shift; unshare -m "$SELF" _store "$@" ;;
  load) shift; load "$@" ;;
  exec) shift; inside "$@" ;;
  down) down ;;
  _hold | _isolate | _control_plane | _node | _pause_image | _store) fn=${1#_}; shift; "$fn" "$@" ;;
  *) sed -n '2,4s/^# //p' "$SELF" >&2; exit 2 ;;
esac
