name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGES: gateway compiler operator worker worker-cuda sidecar
  RELEASE_TAG: ${{ github.ref_name }}

jobs:
  tests:
    uses: ./.github/workflows/test.yaml

  images:
    needs: tests
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: >-
          make images PUSH=1 REGISTRY="ghcr.io/${GITHUB_REPOSITORY,,}" TAG="${RELEASE_TAG#v}-${{ matrix.architecture }}"
          SOURCE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"

  publish:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: make publish REGISTRY="ghcr.io/${GITHUB_REPOSITORY,,}"
      - uses: softprops/action-gh-release@v2
        with:
          files: dist/*
          body: See CHANGELOG.md for what has changed, and how to upgrade.
