name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        script: [.ci/run, .ci/packaging, .ci/api, .ci/browser, .ci/arm, .ci/cuda-rocm, .ci/kernels, .ci/vulkan, .ci/sanitize, .ci/peers, .ci/finetune]
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.script == '.ci/vulkan'
      - run: ${{ matrix.script }}
