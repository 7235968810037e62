name: CI

on:
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  run:
    name: ${{ matrix.group }}
    strategy:
      fail-fast: false
      matrix:
        group: [unit, static, endurance, interop, release, node24]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run ${{ matrix.group }}
