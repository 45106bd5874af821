name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      BATON_DISK_CACHE_SIZE: 4G
    steps:
      - uses: actions/checkout@v4
      # The environments install faster than they would be restored.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/baton/disk
            ~/.cache/baton/lint
          key: baton-${{ github.sha }}
          restore-keys: baton-
      - run: bash .ci/run
