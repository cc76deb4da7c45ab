#!/bin/sh
# The build steps that the Dockerfiles share. It is copied to /installer, which the last stage only mounts.
#   installer                      uv, into /installer
#   package                        Mortise itself, from /source into /package, to be laid over the environment
#   requirements EXTRA [FLAG...]   the versions of one service's dependencies, into /requirements.txt
#   dependencies [FLAG...]         those dependencies, into the environment /opt/mortise
# INDEX_FLAGS says where packages come from, in flags that both pip and uv take.
set -eu
export UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
uv=/installer/bin/uv

step=$1
shift
case $step in
  installer)
    python3 -m venv /installer
    /installer/bin/pip install --quiet --no-cache-dir ${INDEX_FLAGS:-} uv ;;
  package)
    python3 -m venv --without-pip /opt/mortise
    touch /source/README.md # the metadata names it, but editing it should not rebuild the images
    $uv pip install --quiet ${INDEX_FLAGS:-} --python /opt/mortise --compile-bytecode --no-deps --prefix /package /source ;;
  requirements)
    $uv pip compile --quiet ${INDEX_FLAGS:-} --python python3 --no-header --no-annotate \
      --output-file /requirements.txt /source/pyproject.toml --extra "$@" ;;
  dependencies)
    python3 -m venv --without-pip /opt/mortise
    $uv pip install --quiet ${INDEX_FLAGS:-} --python /opt/mortise --requirements /opt/mortise/requirements.txt "$@"
    cd /opt/mortise/lib/python3*/site-packages
    rm -rf torch/test torch/bin/*[Tt]est* # 130 MB of torch's own tests
    # A pod's file system is read-only, so what is not compiled now is compiled at every start. That is cheaper
    # only for what is hardly ever imported, such as all but one of the architectures of transformers.
    python3 -m compileall -q -j0 -x '/transformers/models/(?!auto/)\w+/|/tests/|/torch/testing/_internal/' "$PWD" ;;
esac
