#!/usr/bin/env bash
# Makes a release's files, or publishes them. The images of each architecture come first, from `make images`.
#   release.sh dist      the wheel, the source distribution, the chart and each image's SBOM, into dist/
#   release.sh publish   joins the images TAG-ARCHITECTURE under TAG, and pushes the chart as an OCI artifact
# REGISTRY        the prefix of the image names. The chart goes under REGISTRY/charts, and names those images
# ARCHITECTURES   those that have been pushed (amd64 arm64)
# IMAGES          as for `make images`, but by default all
# PLAIN_HTTP      1 for a registry with no TLS
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/versions.sh
source e2e/settings.sh
REGISTRY=${REGISTRY:-$LOCAL_REGISTRY}
IMAGES=${IMAGES:-gateway compiler operator worker worker-cuda sidecar}
command -v helm >/dev/null || e2e/prepare.sh helm

dist() {
  rm -rf dist
  python -m build --outdir dist . >/dev/null
  for name in $IMAGES; do
    uv export --quiet --frozen --preview-features sbom-export --format cyclonedx1.5 --extra "${name%-cuda}" >"dist/$name.cdx.json"
  done
  local chart
  chart=$(mktemp -d)
  cp -R charts/mortise/. "$chart"
  sed "s|^  registry: .*|  registry: $REGISTRY|" charts/mortise/values.yaml >"$chart/values.yaml"
  helm package "$chart" --destination dist
  rm -r "$chart"
}

publish() {
  for name in $IMAGES; do
    local image=$REGISTRY/$name:$VERSION tls=--tls-verify=$([[ ${PLAIN_HTTP:-} == 1 ]] && echo false || echo true)
    buildah manifest create "$name-list" >/dev/null
    for architecture in ${ARCHITECTURES:-amd64 arm64}; do
      buildah manifest add "$tls" "$name-list" "docker://$image-$architecture" >/dev/null
    done
    buildah manifest push --quiet --all --rm "$tls" "$name-list" "docker://$image"
    echo "Published $image"
  done
  helm push ${PLAIN_HTTP:+--plain-http} "dist/mortise-$VERSION.tgz" "oci://$REGISTRY/charts"
}

if [[ ${RELEASE_TAG:-v$VERSION} != "v$VERSION" ]]; then
  echo "The tag is $RELEASE_TAG, but pyproject.toml has the version $VERSION." >&2
  exit 1
fi
case ${1:-} in
  dist | publish) "$1" ;;
  *) sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2 ;;
esac
