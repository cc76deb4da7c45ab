#!/bin/sh
# The build steps that the Dockerfiles share. It is copied to /installer, which the last stage only mounts.
#   installer                      uv, into /installer
#   package                        Mortise itself, from /source into /package, to be laid over the environment
#   requirements EXTRA             one service's part of uv.lock, into /locked
#   dependencies [FLAG...]         those packages, into the environment /opt/mortise. The flags choose torch's build
# INDEX_FLAGS says where packages come from, in flags that both pip and uv take.
set -eu
export UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
uv=/installer/bin/uv

step=$1
shift
case $step in
  installer)
    python3 -m venv /installer
    /installer/bin/pip install --quiet --no-cache-dir ${INDEX_FLAGS:-} "uv==$(sed -n 's/^UV_VERSION=//p' /installer/versions.sh)" ;;
  package)
    python3 -m venv --without-pip /opt/mortise
    touch /source/README.md # the metadata names it, but editing it should not rebuild the images
    $uv pip install --quiet ${INDEX_FLAGS:-} --python /opt/mortise --compile-bytecode --no-deps --prefix /package /source ;;
  requirements)
    cd /source
    mkdir /locked
    locked="$uv export --quiet --frozen --no-header --no-annotate --no-emit-project --extra $1"
    $locked --no-emit-package torch >/locked/requirements.txt
    $locked --no-hashes | sed -n '/^torch==/p' >/locked/torch.txt ;;
  dependencies)
    python3 -m venv --without-pip /opt/mortise
    $uv pip install --quiet ${INDEX_FLAGS:-} --python /opt/mortise --require-hashes --no-deps --requirements /opt/mortise/requirements.txt
    [ ! -s /opt/mortise/torch.txt ] ||
      $uv pip install --quiet ${INDEX_FLAGS:-} --python /opt/mortise --requirements /opt/mortise/torch.txt "$@"
    cd /opt/mortise/lib/python3*/site-packages
    rm -rf torch/test torch/bin/*[Tt]est* # 130 MB of torch's own tests
    # A pod's file system is read-only, so what is not compiled now is compiled at every start. That is cheaper
    # only for what is hardly ever imported, such as all but one of the architectures of transformers.
    python3 -m compileall -q -j0 -x '/transformers/models/(?!auto/)\w+/|/tests/|/torch/testing/_internal/' "$PWD" ;;
esac
