#!/usr/bin/env bash
# `make cluster`: from a clone to a model that answers on a local cluster. It is kind where Docker runs, and otherwise the tests' own.
set -euo pipefail
cd "$(dirname "$0")/.."
source e2e/settings.sh

install() { # the model's spec, and then more flags
  helm upgrade --install mortise charts/mortise --namespace mortise --create-namespace --wait --timeout 30m \
    --set "image.registry=$LOCAL_REGISTRY,image.tag=$LOCAL_TAG,ingress.enabled=true" --set-json "models.smol=$1" "${@:2}" >/dev/null
  kubectl --namespace mortise wait modeldeployment/smol --for=condition=Ready --timeout=30m
}

ask() {
  local key question='{"model": "smol", "messages": [{"role": "user", "content": "Is water wet?"}], "guided_choice": ["yes", "no"]}'
  key=$(kubectl --namespace mortise get secret mortise-api-key --output 'jsonpath={.data.api-key}' | base64 --decode)
  curl --fail --silent --show-error --retry 10 --retry-all-errors "$1/v1/chat/completions" -H "Authorization: Bearer $key" --json "$question"
  printf '\n\nThe API is at %s/v1, and its key is in the Secret mortise-api-key.\n' "$1"
}

if [[ ${1:-} == inside ]]; then
  # This cluster has no route out, so the model comes in an image.
  install "{\"model\": \"oci://$LOCAL_WEIGHTS\"}" --set "redis.image=$LOCAL_BASE"
  ask http://127.0.0.1
  echo "It has a network of its own. \`e2e/cluster.sh exec bash\` opens a shell in it, and \`e2e/cluster.sh down\` removes it."
elif uses_kind; then
  e2e/kind.sh
  export KUBECONFIG=$KIND_KUBECONFIG
  install '{"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}'
  ask "http://127.0.0.1:$KIND_PORT"
  echo "For kubectl, set KUBECONFIG=$KUBECONFIG. \`kind delete cluster --name mortise\` removes it."
else
  ((EUID == 0)) || { echo "Start Docker and install kind, or run this as root on Debian." >&2; exit 1; }
  e2e/prepare.sh
  e2e/cluster.sh exec e2e/demo.sh inside
fi
