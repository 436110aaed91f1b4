name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

jobs:
  test-and-lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      # Compiled objects, and the files that the linter has passed.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/einloom
          key: ci-${{ github.sha }}
          restore-keys: ci-
      - run: .ci/run

  wheel:
    runs-on: ubuntu-22.04  # the oldest that the wheel supports
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: wheel-${{ github.sha }}
          restore-keys: wheel-
      - run: make test-wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: build/wheel/*.whl
