name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      CARGO_TERM_COLOR: always
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # It supplies the linters, cargo-nextest, and the RabbitMQ of the tests that start a broker of their own.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component rustfmt,clippy
          rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/anymq/ci
          key: rust-1.95-${{ hashFiles('**/Cargo.lock') }}
      - name: Start the brokers
        run: docker compose up --detach --wait
      # It finds their ports served, and uses them.
      - name: Lint and test
        run: .ci/run
      - name: Show the brokers' logs
        if: failure()
        run: docker compose logs --tail 200
