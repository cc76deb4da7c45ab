#!/usr/bin/env bash
# Makes sure that the tests find a llama-server. A conda installation goes into the folder given.
set -euo pipefail
command -v llama-server >/dev/null && exit 0

echo "Installing llama.cpp for the tests"
if conda=$(command -v micromamba || command -v mamba || command -v conda); then
  "$conda" create --yes --quiet --prefix "$1" --channel conda-forge 'llama.cpp=9222=cpu*'
elif command -v brew >/dev/null; then
  brew install llama.cpp
else
  echo "Install micromamba, or put llama.cpp's llama-server on the PATH, then run this again." >&2
  exit 1
fi
