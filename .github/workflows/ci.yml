name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      GRAPHAGENT_CHROMIUM: /usr/bin/google-chrome
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip cannot install from a shallow clone's git URL
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
      # The commands of .ci/run. The tests of public traces skip, since those are not in the repository.
      - run: sudo apt-get install -y logrotate prometheus
      - run: make demo
      - run: make test
      - run: make lint
      - run: make test-real
      - run: make release-check
      - run: .ci/oldest-frameworks
      - run: .ci/versions
      - run: .ci/cpython-tests "$(command -v python)" test_asyncio test_queue

  quick:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    env:
      PYTHONUTF8: "1" # the tests' own files and pipes are in UTF-8
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install --upgrade "pip>=25.1"
      - run: python -m pip install --editable ".[dev,data]" --group test
      - run: python -m pytest -q -n 2 -m "not real"
