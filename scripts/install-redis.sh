#!/usr/bin/env bash
# Makes sure that the tests find a redis-server. A conda installation goes into the folder given.
set -euo pipefail
command -v redis-server >/dev/null && exit 0

echo "Installing redis-server for the tests"
if conda=$(command -v micromamba || command -v mamba || command -v conda); then
  "$conda" create --yes --quiet --prefix "$1" --channel conda-forge redis-server
elif command -v brew >/dev/null; then
  brew install redis
elif command -v apt-get >/dev/null; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -qq
  $sudo apt-get install -y -qq --no-install-recommends redis-server
else
  echo "Install redis-server, then run this again." >&2
  exit 1
fi
