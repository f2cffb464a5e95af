name: Quick tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    steps:
      - run: git config --global core.autocrlf false # tests compare files byte for byte
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # some tests run earlier releases
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --editable ".[dev]"
      - run: python -m pytest -q -n auto -m "not slow"
        env:
          PYTHONUTF8: "1" # tests read the manual
