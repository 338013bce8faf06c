PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: all test lint setup

all: $(INSTALLED)
	$(BIN)/snakemake --cores 8 all

test: $(INSTALLED)
	PATH="$(CURDIR)/$(BIN):$$PATH" pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile rules
	$(BIN)/snakemake --lint

setup: $(INSTALLED)

$(INSTALLED): envs/requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement envs/requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q workflow
	touch $@
