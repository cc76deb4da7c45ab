name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # With Docker running, `e2e` uses kind.
        target: [test, test-faults, test-install, e2e]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # some tests read the last release
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      # The coding agents run in a network namespace, which Ubuntu otherwise refuses to users.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}
