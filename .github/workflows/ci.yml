# No entry of this workflow has been run on GitHub yet. Those with `untried` are for hosts on which the checks have
# never run at all, so their failure does not fail the workflow. Take the mark off once one has passed.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: ${{ matrix.runner }}${{ matrix.untried && ' (not yet run)' || '' }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, untried: false }
          - { runner: ubuntu-22.04, untried: true }
          - { runner: ubuntu-24.04-arm, untried: true }
    runs-on: ${{ matrix.runner }}
    continue-on-error: ${{ matrix.untried }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # The scripts install actionlint and the newest tools with micromamba, and everything else with apt-get and pip.
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  # The suite needs Linux, so a Mac builds and packs the example, with the runner's own NDK.
  macos:
    name: macos-15 (not yet run)
    runs-on: macos-15
    continue-on-error: true
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt .
      - run: doit build_arm publish --arm_os=android
      - name: A second run compiles nothing
        run: |
          touch "$RUNNER_TEMP/built"
          doit build_arm publish --arm_os=android
          test -z "$(find build -name '*.o' -newer "$RUNNER_TEMP/built")"
      - run: doit test_server
