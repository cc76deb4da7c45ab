#!/usr/bin/env bash
# Makes sure that the tests find Valkey, MinIO for an S3 server, and actionlint. A conda installation goes into the folder given.
set -euo pipefail
command -v valkey-server >/dev/null && command -v minio >/dev/null && command -v actionlint >/dev/null && exit 0

echo "Installing Valkey, MinIO and actionlint for the tests"
if conda=$(command -v micromamba || command -v mamba || command -v conda); then
  rm -rf "$1"
  "$conda" create --yes --quiet --prefix "$1" --channel conda-forge valkey-server minio-server actionlint
  rm "$1"/bin/redis-* # Valkey's links, which must not pass for Redis
else
  echo "Install micromamba, or put valkey-server, minio and actionlint on the PATH, then run this again." >&2
  exit 1
fi
