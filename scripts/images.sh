#!/usr/bin/env bash
# Builds the container images with Docker or buildah.
# IMAGES       which of gateway, compiler, operator, worker, worker-cuda and sidecar (the first four)
# REGISTRY     the prefix of the image names (localhost/mortise)
# TAG          their tag (the project's version)
# PUSH         1 pushes each image once it is built
# BASE_IMAGE   another base, with Python 3.11 or later and venv
# INDEX_FLAGS  where Python packages come from, such as "--index-url https://mirror.example/simple"
# BUILDER      the command that builds: docker, podman or buildah
# BUILD_FLAGS  more flags for its `build`, such as "--platform linux/arm64"
set -euo pipefail
cd "$(dirname "$0")/.."

REGISTRY=${REGISTRY:-localhost/mortise}
TAG=${TAG:-$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)}
if [[ -z ${BUILDER:-} ]]; then
  if docker info >/dev/null 2>&1; then
    BUILDER=docker
  elif command -v buildah >/dev/null; then
    BUILDER=buildah
  else
    echo "Building images needs a running Docker engine, or buildah." >&2
    exit 1
  fi
fi
export BUILDAH_LAYERS=true # cache each step, as Docker does

for name in ${IMAGES:-gateway compiler operator worker}; do
  case $name in
    gateway) flags=(--file services/gateway/Dockerfile) ;;
    compiler) flags=(--file services/grammar-compiler/Dockerfile) ;;
    operator) flags=(--file operator/Dockerfile) ;;
    worker) flags=(--file services/worker/Dockerfile) ;;
    worker-cuda) flags=(--file services/worker/Dockerfile --build-arg TORCH_BACKEND=) ;;
    sidecar) flags=(--file services/vllm-sidecar/Dockerfile) ;;
    *) echo "There is no image '$name': choose from gateway, compiler, operator, worker, worker-cuda and sidecar." >&2; exit 2 ;;
  esac
  for argument in BASE_IMAGE INDEX_FLAGS; do
    [[ -z ${!argument:-} ]] || flags+=(--build-arg "$argument=${!argument}")
  done
  image=$REGISTRY/$name:$TAG
  $BUILDER build "${flags[@]}" ${BUILD_FLAGS:-} --tag "$image" .
  [[ ${PUSH:-} != 1 ]] || $BUILDER push "$image"
  echo "Built $image"
done
