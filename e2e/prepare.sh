#!/usr/bin/env bash
# Starts the local cluster with the images in it, fetching what that needs. A step is skipped when its result is there.
#   prepare.sh helm      only the Kubernetes programs, which is enough for an existing cluster
#   prepare.sh images    all but the cluster
set -euo pipefail
cd "$(dirname "$0")/.."
source e2e/settings.sh
source scripts/versions.sh
mkdir -p "$CACHE/log"
GOAL=${1:-cluster}

# Kubernetes stays on 1.34: later releases drop containerd 1.6, which is Debian's, and cgroup v1.
CONDA_PACKAGES=(kubernetes-{server,node,client}=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16 coredns=1.8.4 traefik=3.7.1
  prometheus=2.34.0)
DEBIAN_PACKAGES=(buildah catatonit conntrack containernetworking-plugins curl iproute2 iptables mmdebstrap procps)
MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
# What the last release needs beyond today's dependencies.
RELEASE_PACKAGES=(pebble pyyaml)

# Runs a step with its output in a log, which is shown if it fails. Most download something, so each gets two tries.
step() {
  local log=$CACHE/log/$1.log began=$SECONDS
  : >"$log"
  for _ in first second; do
    ("$1") >>"$log" 2>&1 & # in the background, as `set -e` would not apply inside a condition
    if wait $!; then echo "$((SECONDS - began))s $1"; return; fi
  done
  { tail -n 40 "$log"; echo "Failed: $1 (all of it is in $log)"; } >&2
  exit 1
}

# Succeeds if the folder was completed for the same inputs. Otherwise it removes the folder.
is_current() { [[ -f $1/.inputs && $(<"$1/.inputs") == "$2" ]] || { rm -rf --one-file-system "$1"; return 1; }; }

kubernetes_programs() {
  is_current "$CACHE/tools" "${CONDA_PACKAGES[*]}" && return
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "The Kubernetes programs come from conda-forge: install micromamba, mamba or conda."; return 1; }
  "$conda" create --yes --quiet --prefix "$CACHE/tools" --channel conda-forge "${CONDA_PACKAGES[@]}"
  echo "${CONDA_PACKAGES[*]}" >"$CACHE/tools/.inputs"
}

system_packages() {
  local wanted=("${DEBIAN_PACKAGES[@]}")
  # Docker brings its own, and Debian's would replace them.
  for program in containerd runc; do command -v $program || wanted+=("$program"); done
  dpkg -s "${wanted[@]}" >/dev/null 2>&1 && return
  apt-get update || true # one unreachable source must not stop the others from being used
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${wanted[@]}"
}

# conda-forge's Prometheus has no promtool, and Debian's cannot discover pods. Installing Debian's would start a server.
rule_tester() {
  command -v promtool && return
  local folder=$CACHE/promtool
  mkdir -p "$folder/bin"
  (cd "$folder" && { apt-get download prometheus || { apt-get update || true; apt-get download prometheus; }; })
  dpkg-deb --fsys-tarfile "$folder"/prometheus_*.deb | tar --extract --directory "$folder" ./usr/bin/promtool
  mv "$folder/usr/bin/promtool" "$folder/bin"
  rm -r "$folder"/prometheus_*.deb "$folder/usr"
}

base_image() {
  e2e/cluster.sh buildah inspect --type image $LOCAL_BASE >/dev/null 2>&1 && return
  unshare --mount mmdebstrap --variant=apt --include=python3,python3-venv,ca-certificates,redis-server \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$CACHE/base.tar"
  local container
  container=$(e2e/cluster.sh buildah from scratch)
  e2e/cluster.sh buildah add --quiet "$container" "$CACHE/base.tar" /
  e2e/cluster.sh buildah config --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
  e2e/cluster.sh buildah commit --quiet --rm "$container" $LOCAL_BASE
  rm "$CACHE/base.tar"
}

# The images are built offline from these, so pip's settings on this machine decide where packages come from.
wheels() {
  local locked build inputs
  locked=$(uv export --quiet --frozen --no-header --no-annotate --no-emit-project --no-emit-package torch \
    --extra gateway --extra compiler --extra operator --extra worker)
  build=$(python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"])')
  inputs="$build $UV_VERSION $TORCH_VERSION $(sha256sum <<<"$locked")"
  is_current "$CACHE/wheels" "$inputs" && return
  touch "$CACHE/layers-are-stale"
  download() { python -m pip download --quiet --dest "$CACHE/wheels" --python-version 3.11 --only-binary :all: "$@"; }
  # pip reads markers for this Python and not the image's, which is old enough for redis to need async-timeout.
  download --no-deps --requirement <(sed '/^async-timeout/s/ ;[^\\]*/ /' <<<"$locked")
  download --no-deps "torch==$TORCH_VERSION"
  download "$build" "uv==$UV_VERSION"
  echo "$inputs" >"$CACHE/wheels/.inputs"
}

model() {
  is_current "$CACHE/models" $MODEL && return
  local snapshot
  snapshot=$(python -c 'import sys, huggingface_hub as hub
print(hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "*.jinja", "model.safetensors"]))' $MODEL)
  mkdir -p "$CACHE/models"
  cp --recursive --dereference "$snapshot" "$CACHE/models/smol"
  chmod --recursive a+rX "$CACHE/models"
  echo $MODEL >"$CACHE/models/.inputs"
}

cluster() {
  e2e/cluster.sh exec curl --fail --silent http://127.0.0.1/ping && return
  e2e/cluster.sh down
  e2e/cluster.sh up
}

load() { [[ $GOAL == images ]] || e2e/cluster.sh load "$1"; }
build() {
  IMAGES=$* REGISTRY=$LOCAL_REGISTRY TAG=$LOCAL_TAG BASE_IMAGE=$LOCAL_BASE BUILDER="e2e/cluster.sh buildah" \
    INDEX_FLAGS="--no-index --find-links /wheels" \
    BUILD_FLAGS="--pull-never --isolation chroot --volume $CACHE/wheels:/wheels:ro --build-arg TORCH_BACKEND=" \
    scripts/images.sh
  for name; do load "$LOCAL_REGISTRY/$name:$LOCAL_TAG"; done
}
worker_image() { build worker; }
other_images() { load $LOCAL_BASE; build operator gateway compiler; }

# Commits an image that is another with one more folder: BASE FOLDER PLACE IMAGE [FLAGS OF `buildah config`].
extend() {
  local container
  container=$(e2e/cluster.sh buildah from --pull-never "$1")
  e2e/cluster.sh buildah copy --quiet "$container" "$2" "$3"
  e2e/cluster.sh buildah config "${@:5}" "$container"
  e2e/cluster.sh buildah commit --quiet --rm "$container" "$4"
  load "$4"
}

# The last release, to upgrade from. Its code is laid over today's images, as its own would take minutes to build.
release_images() {
  local folder=$CACHE/release
  git cat-file -e "$LAST_RELEASE" || { rm -rf "$folder"; return; } # without the history, its tests are skipped
  if ! is_current "$folder" "$LAST_RELEASE ${RELEASE_PACKAGES[*]}"; then
    mkdir -p "$folder/tree"
    git archive "$LAST_RELEASE" | tar --extract --directory "$folder/tree"
    python -m pip install --quiet --target "$folder/code" --python-version 3.11 --only-binary :all: "${RELEASE_PACKAGES[@]}"
    cp --recursive "$folder"/tree/{*,*/*}/src/mortise_* "$folder/code"
    echo "$LAST_RELEASE ${RELEASE_PACKAGES[*]}" >"$folder/.inputs"
  fi
  [[ $GOAL == cluster ]] || return 0
  for name in gateway compiler operator worker; do
    extend "$LOCAL_REGISTRY/$name:$LOCAL_TAG" "$folder/code" /release "$LOCAL_REGISTRY/$name:$LAST_RELEASE" --env PYTHONPATH=/release
  done
}

weights_image() { [[ $GOAL == images ]] || extend $LOCAL_BASE "$CACHE/models/smol" /models $LOCAL_WEIGHTS; }

await_all() {
  local failed=0
  for job; do wait "$job" || failed=1; done
  return $failed
}

if [[ $GOAL == helm ]]; then step kubernetes_programs; exit; fi
trap wait EXIT
{ step wheels; step model; } & downloads=$!
step system_packages & jobs=($!)
step kubernetes_programs & jobs+=($!)
await_all "${jobs[@]}"
step base_image & jobs=($!)
if [[ $GOAL == cluster ]]; then step cluster & jobs+=($!); fi
step rule_tester & jobs+=($!)
await_all "${jobs[@]}" $downloads
if [[ -e $CACHE/layers-are-stale ]]; then # they hold gigabytes of dependencies that no build will use again
  e2e/cluster.sh buildah rm --all >/dev/null
  e2e/cluster.sh buildah rmi --prune >/dev/null
  rm "$CACHE/layers-are-stale"
fi
step worker_image & jobs=($!)
{ step other_images; step weights_image; } & jobs+=($!)
await_all "${jobs[@]}"
step release_images
