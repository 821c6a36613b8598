# A tag such as v0.1.0 builds an archive for each platform and drafts a release that holds them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          # An older system, because the binary needs at least the glibc that it was built on.
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-22.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-22.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: transom-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup toolchain install stable --profile minimal --no-self-update
          cargo +stable build --release --locked
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$(target/release/transom --version)" = "transom ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          mkdir -p "$NAME/completions" dist
          cp target/release/transom README.md LICENSE "$NAME"
          cd "$NAME"
          ./transom completions bash > completions/transom.bash
          ./transom completions zsh > completions/_transom
          ./transom completions fish > completions/transom.fish
          ./transom man > transom.1
          ./transom schema > config.schema.json
          cd ..
          tar -czf "dist/$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.NAME }}
          path: dist/*.tar.gz
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes \
            --notes "The macOS binaries are untested." ./*.tar.gz SHA256SUMS
