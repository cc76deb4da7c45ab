#!/bin/sh
# The build steps that the Dockerfiles share. It runs in their build stages, in the folder with pyproject.toml.
#   installer                      uv, and the empty environment /opt/mortise
#   dependencies EXTRA [FLAG...]   one service's dependencies, into that environment
#   package                        Mortise itself, into /package, to be laid over the environment
# INDEX_FLAGS says where packages come from, in flags that both pip and uv take.
set -eu
# Compiled now, because a pod's file system is read-only and would compile on every start.
install="/opt/uv/bin/uv pip install --quiet --no-cache --compile-bytecode --python /opt/mortise ${INDEX_FLAGS:-}"

step=$1
shift
case $step in
  installer)
    python3 -m venv /opt/uv
    /opt/uv/bin/pip install --quiet --no-cache-dir ${INDEX_FLAGS:-} uv
    python3 -m venv --without-pip /opt/mortise ;;
  dependencies) $install --requirements pyproject.toml --extra "$@" ;;
  package)
    touch README.md # the metadata names it, but editing it should not rebuild the images
    $install --no-deps --prefix /package . ;;
esac
