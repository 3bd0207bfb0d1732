# The steps are those of .ci/run. tests/README.md says what they need.
name: Test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tools are Debian's. A real node makes namespaces, mounts and cgroups, which takes the runner's own root.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --init
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
        with: {micromamba-binary-path: /usr/local/bin/micromamba, init-shell: none, generate-run-shell: false}
      - run: .ci/run
