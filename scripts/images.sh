#!/usr/bin/env bash
# Builds the container images with Docker or buildah.
# IMAGES       which of gateway, compiler, operator, worker, worker-cuda and sidecar (the first four)
# CUDA         the build of torch in worker-cuda, such as cu126 (that of the package index)
# REGISTRY     the prefix of the image names (localhost/mortise)
# TAG          their tag (the project's version)
# PUSH         1 pushes each image once it is built
# BASE_IMAGE   another base, with Python 3.11 or later and venv
# INDEX_FLAGS  where Python packages come from, such as "--index-url https://mirror.example/simple"
# SOURCE_URL   the repository's address, for the images' labels
# BUILDER      the command that builds: docker, podman or buildah
# BUILD_FLAGS  more flags for its `build`, such as "--platform linux/arm64"
set -euo pipefail
cd "$(dirname "$0")/.."

REGISTRY=${REGISTRY:-localhost/mortise}
source scripts/versions.sh
TAG=${TAG:-$VERSION}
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

LABELS=(--label "org.opencontainers.image.version=$VERSION" --label org.opencontainers.image.licenses=Apache-2.0)
if revision=$(git rev-parse HEAD 2>/dev/null); then LABELS+=(--label "org.opencontainers.image.revision=$revision"); fi
[[ -z ${SOURCE_URL:-} ]] || LABELS+=(--label "org.opencontainers.image.source=$SOURCE_URL")

build() {
  local flags=()
  for argument in BASE_IMAGE INDEX_FLAGS; do
    [[ -z ${!argument:-} ]] || flags+=(--build-arg "$argument=${!argument}")
  done
  $BUILDER build "$@" ${flags[@]+"${flags[@]}"} ${BUILD_FLAGS:-} .
}

# For a service in pure Python: the extra that it installs, its Dockerfile and its image.
build_on_runtime() {
  local runtime=localhost/mortise/$1-runtime:$TAG
  build --file scripts/runtime.Dockerfile --build-arg "EXTRA=$1" --tag "$runtime"
  $BUILDER build --file "$2" --build-arg "RUNTIME_IMAGE=$runtime" ${BUILD_FLAGS:-} "${LABELS[@]}" --tag "$3" .
}

for name in ${IMAGES:-gateway compiler operator worker}; do
  image=$REGISTRY/$name:$TAG
  case $name in
    gateway) build_on_runtime gateway services/gateway/Dockerfile "$image" ;;
    compiler) build_on_runtime compiler services/grammar-compiler/Dockerfile "$image" ;;
    operator) build_on_runtime operator operator/Dockerfile "$image" ;;
    sidecar) build_on_runtime sidecar services/vllm-sidecar/Dockerfile "$image" ;;
    worker) build --file services/worker/Dockerfile "${LABELS[@]}" --tag "$image" ;;
    worker-cuda) build --file services/worker/Dockerfile --build-arg "TORCH_BACKEND=${CUDA:-}" "${LABELS[@]}" --tag "$image" ;;
    *) echo "There is no image '$name': choose from gateway, compiler, operator, worker, worker-cuda and sidecar." >&2; exit 2 ;;
  esac
  [[ ${PUSH:-} != 1 ]] || $BUILDER push "$image"
  echo "Built $image"
done
