#!/usr/bin/env bash
# A cluster in Docker, with the images in it and Traefik on port 80. It is kept until `kind delete cluster --name mortise`.
set -euo pipefail
cd "$(dirname "$0")/.."
source e2e/settings.sh
e2e/prepare.sh helm
command -v kind >/dev/null || { echo "Docker is running, so the cluster is kind's. Install kind: https://kind.sigs.k8s.io" >&2; exit 1; }

kind get clusters | grep -qx mortise || kind create cluster --name mortise --wait 5m --kubeconfig "$KIND_KUBECONFIG" --config - <<END
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraPortMappings: [{containerPort: 80, hostPort: $KIND_PORT, listenAddress: 127.0.0.1}]
END
kind get kubeconfig --name mortise >"$KIND_KUBECONFIG"
helm --kubeconfig "$KIND_KUBECONFIG" upgrade --install traefik oci://ghcr.io/traefik/helm/traefik --namespace traefik --create-namespace \
  --set ports.web.hostPort=80
REGISTRY=$LOCAL_REGISTRY TAG=$LOCAL_TAG BUILDER=docker scripts/images.sh
kind load docker-image --name mortise "$LOCAL_REGISTRY"/{gateway,compiler,operator,worker}:$LOCAL_TAG
