# Sourced by the scripts beside it.

# What is slow to fetch or build stays here between runs. Keep the path short: sockets are made under it.
CACHE=${E2E_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mortise}
export PATH=$CACHE/tools/bin:$CACHE/promtool/bin:$PATH

NODE_IP=10.244.0.1
LOCAL_REGISTRY=localhost/mortise
LOCAL_TAG=e2e
# Debian with Python and Redis: the base of our images and the Redis image too, since no registry is asked.
LOCAL_BASE=localhost/mortise/base:e2e
# An image with the model in /models.
LOCAL_WEIGHTS=localhost/mortise/weights:e2e
# The commit that the tests upgrade from, and the tag of its images.
LAST_RELEASE=e36f2c7

KIND_KUBECONFIG=$CACHE/kind.conf
KIND_PORT=8080
uses_kind() { [[ ${E2E_CLUSTER:-} == kind ]] || { [[ -z ${E2E_CLUSTER:-} ]] && docker info >/dev/null 2>&1; }; }
