# The steps are the Makefile's. deploy/README.md says what the repository must set.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
  TAG: ${{ github.ref_name }}

jobs:
  macos:
    runs-on: macos-15
    steps:
      - run: ': "${REGISTRY:?set the repository variable REGISTRY}"'
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: make dist-macos
      - uses: actions/upload-artifact@v4
        with: {name: macos, path: dist, if-no-files-found: error}

  build:
    needs: macos
    runs-on: ubuntu-24.04
    # The Dockerfile's builder. Its glibc is linked into the binaries.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: git config --global --add safe.directory "$PWD"
      - uses: azure/setup-helm@v4
        with: {version: v4.2.0}
      - uses: actions/download-artifact@v4
        with: {name: macos, path: dist}
      - run: make release
      - uses: actions/upload-artifact@v4
        with: {name: release, path: dist/release, if-no-files-found: error}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {name: release, path: dist/release}
      - run: docker login --username "$USERNAME" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - run: make publish
      - run: gh release create "$TAG" --verify-tag --notes "See $REPOSITORY/blob/$TAG/CHANGELOG.md" dist/release/*
        env:
          GH_TOKEN: ${{ github.token }}
