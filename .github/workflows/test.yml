name: Test

on:
  push:
    branches: [main]
  pull_request:
  # A new release of torch can break a commit that passed.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # CPU builds of torch. PyPI's are for CUDA, and take several gigabytes.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    name: ${{ matrix.name }} torch
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Oldest, torch: torch==2.11.0 }
          - { name: Locked }
          - { name: Newest, torch: torch }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.lock
      - run: make install
      - name: Replace the locked torch
        if: matrix.torch
        run: .venv/bin/pip install --upgrade --index-url "$PIP_EXTRA_INDEX_URL" "$TORCH"
        env:
          TORCH: ${{ matrix.torch }}
      - run: .ci/run

  install:
    name: Install on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # pip clones this checkout
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make test-install
