name: Artifacts

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: envs/requirements.txt
      - uses: mamba-org/setup-micromamba@v2
      # The tests of a full disk and of a read-only cache mount in a user namespace.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  build:
    needs: test
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        model: [smollm2-135m]
        variant: [plain, instruct]
    env:
      LLAMAKE_CACHE: ~/llamake-cache
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      FOLDER: dist/${{ matrix.model }}/${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: envs/requirements.txt
      - run: make setup
      # Any earlier store will do, since llamake's own keys decide what is reused.
      - uses: actions/cache@v4
        with:
          path: ~/llamake-cache
          key: llamake-${{ matrix.model }}-${{ matrix.variant }}-${{ hashFiles('config.yaml', 'workflow/llamake/**/*.py', 'engine/**', 'envs/**') }}
          restore-keys: llamake-${{ matrix.model }}-${{ matrix.variant }}-
      - run: .venv/bin/snakemake --cores 8 "$FOLDER/SHA256SUMS"
      - run: .venv/bin/llamake cache gc --max-size 3GB
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.model }}-${{ matrix.variant }}
          path: ${{ env.FOLDER }}
          if-no-files-found: error
          compression-level: 0
