#!/usr/bin/env bash
# Installs the versions of uv.lock for an extra, then torch, then this checkout, into the environment on the PATH.
# pip does the installing, so its settings decide where packages come from.
#   TORCH   pip's arguments for another build of torch, such as "torch==2.13.0 --index-url https://…/whl/cu126"
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/versions.sh
install() { pip install --quiet --no-compile "$@"; }

install "uv==$UV_VERSION"
locked=$(mktemp)
trap 'rm "$locked"' EXIT
uv export --quiet --frozen --extra "$1" --no-emit-project --no-emit-package torch >"$locked"
install --require-hashes --no-deps --requirement "$locked"

if [[ -n ${TORCH:-} ]]; then
  install $TORCH
elif [[ $(uname) != Linux ]] || command -v nvidia-smi >/dev/null; then
  install "torch==$TORCH_VERSION"
else
  # On Linux, PyPI's build brings gigabytes of CUDA libraries.
  install --retries 0 --timeout 20 --index-url https://download.pytorch.org/whl/cpu --no-deps "torch==$TORCH_VERSION" 2>/dev/null ||
    install "torch==$TORCH_VERSION"
fi
install --no-deps --editable .
