# Copy to .github/workflows/ci.yml. It expects the jobs of docs/ci.md, and a requirements.txt that names doit-cross.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  DOIT_CROSS_CACHE: ${{ github.workspace }}/.cache/downloads
  CCACHE_DIR: ${{ github.workspace }}/.cache/ccache

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      needed: ${{ steps.ask.outputs.needed }}
      build: ${{ steps.ask.outputs.build }}
      test: ${{ steps.ask.outputs.test }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # --since needs the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      # The times are restored once, here, because all shards must get the same ones.
      - uses: actions/cache/restore@v4
        with:
          path: build/reports/summary.json
          key: timings-${{ github.sha }}
          restore-keys: timings-
      - id: ask
        env:
          SINCE: ${{ github.event.pull_request.base.sha || github.event.before }}
        run: |
          # After a force push, the clone may lack the branch's earlier commit.
          git cat-file -e "$SINCE^{commit}" 2>/dev/null || SINCE=
          needed=$(doit check_need_ci --print ${SINCE:+"--since=$SINCE"})
          build=$(doit ci_matrix --format=github --stage=1/2)
          test=$(doit ci_matrix --format=github --stage=2/2)
          printf 'needed=%s\nbuild=%s\ntest=%s\n' "$needed" "$build" "$test" >> "$GITHUB_OUTPUT"
          mkdir -p build/reports
          [ -f build/reports/summary.json ] || echo '{"format": 1, "tests": []}' > build/reports/summary.json
      - uses: actions/upload-artifact@v4
        with:
          name: timings
          path: build/reports/summary.json
          overwrite: true

  build:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.needed == 'true'
    runs-on: ${{ matrix.runner || 'ubuntu-24.04' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.build) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - if: ${{ !matrix.runner }}
        run: |
          sudo apt-get update
          sudo apt-get install -y ninja-build ccache qemu-user strace g++-aarch64-linux-gnu g++-arm-linux-gnueabihf
      - uses: actions/cache@v4
        with:
          path: .cache
          key: build-${{ matrix.id }}-${{ github.sha }}
          restore-keys: build-${{ matrix.id }}-
      - name: doit
        env:
          ARGS: ${{ matrix.args }} --summary=build/summaries/${{ matrix.id }}.json
        run: echo "$ARGS" | xargs env -u ARGS doit
      - uses: actions/upload-artifact@v4
        if: matrix.archive
        with:
          name: ${{ matrix.archive }}
          path: build/archives
          overwrite: true
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.id }}
          path: dist
          if-no-files-found: ignore
          overwrite: true
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: summary-${{ matrix.id }}
          path: build/summaries
          overwrite: true

  test:
    name: ${{ matrix.name }}
    needs: [plan, build]
    runs-on: ${{ matrix.runner || 'ubuntu-24.04' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.test) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - if: ${{ !matrix.runner }}
        run: |
          sudo apt-get update
          sudo apt-get install -y qemu-user strace
      - uses: actions/download-artifact@v4
        if: matrix.archive
        with:
          name: ${{ matrix.archive }}
          path: build/archives
      - uses: actions/download-artifact@v4
        with:
          name: timings
          path: build/timings
      - name: doit
        env:
          ARGS: ${{ matrix.args }} --timings=build/timings/summary.json --summary=build/summaries/${{ matrix.id }}.json
          # A pull request reads the shared passes. It does not write them, and gets no credentials that could.
          DOIT_CROSS_RESULTS: ${{ github.event_name == 'push' && secrets.RESULTS_WRITE_URL || vars.RESULTS_READ_URL }}
          WRITE: ${{ github.event_name == 'push' }}
        run: |
          if [ -n "$DOIT_CROSS_RESULTS" ]; then
            printf '[results]\nremote = "{env:DOIT_CROSS_RESULTS}"\nwrite = %s\n' "$WRITE" > doit-cross.local.toml
          fi
          echo "$ARGS" | xargs env -u ARGS -u WRITE doit
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: summary-${{ matrix.id }}
          path: build/summaries
          overwrite: true

  merge:
    needs: [plan, build, test]
    if: ${{ !cancelled() && needs.plan.outputs.needed != 'false' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          sparse-checkout: requirements.txt
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: summary-*
          path: build/summaries
          merge-multiple: true
      - name: merge
        env:
          ALL_PASSED: ${{ needs.build.result == 'success' && needs.test.result == 'success' }}
        run: |
          doit-cross merge build/summaries/*.json \
            --summary=build/reports/summary.json --junit=build/reports/junit.xml --report=build/reports/report.html
          # A job that never reached doit has left no summary.
          [ "$ALL_PASSED" = true ]
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: build/reports
          overwrite: true
      - uses: actions/cache/save@v4
        if: github.event_name == 'push'
        with:
          path: build/reports/summary.json
          key: timings-${{ github.sha }}

  release:
    needs: [build, test, merge]
    if: success() && startsWith(github.ref, 'refs/tags/')
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: packages-*
          path: build/packages
          merge-multiple: true
      - name: upload
        env:
          DOIT_CROSS_UPLOAD_TOKEN: ${{ secrets.UPLOAD_TOKEN }}
        run: doit upload --packages=build/packages
