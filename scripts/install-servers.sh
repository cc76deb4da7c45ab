#!/usr/bin/env bash
# Makes sure that the tests find Valkey, and MinIO for an S3 server. A conda installation goes into the folder given.
set -euo pipefail
command -v valkey-server >/dev/null && command -v minio >/dev/null && exit 0

echo "Installing Valkey and MinIO for the tests"
if conda=$(command -v micromamba || command -v mamba || command -v conda); then
  "$conda" create --yes --quiet --prefix "$1" --channel conda-forge valkey-server minio-server
  rm "$1"/bin/redis-* # Valkey's links, which must not pass for Redis
else
  echo "Install micromamba, or put valkey-server and minio on the PATH, then run this again." >&2
  exit 1
fi
