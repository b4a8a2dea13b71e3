PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Few of the installed modules are ever imported, so each is compiled and cached at its first import.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# A worker for each core, each with one thread: the tests' matrices are too small to share out.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: demo test pytest quick lint docs interop reproduce

demo: $(VENV)/.base
	$(BIN)/efface demo

test: lint pytest

pytest: $(VENV)/.dev
	$(PYTEST)

quick: $(VENV)/.dev
	$(PYTEST) -m "not slow and not full_audit"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/python -m tools.api_reference

# Checks against Spark (which needs Java), Hugging Face datasets, and two Ray nodes with an S3 server.
interop: $(VENV)/.dev
	$(INSTALL) --editable ".[interop]"
	$(BIN)/python -m benchmarks.round_trip
	$(BIN)/python -m benchmarks.cluster

# make reproduce ARGS="--quick --glove glove.txt --bios bios.csv"; see docs/results.md
reproduce: $(VENV)/.dev
	$(BIN)/python -m benchmarks.reproduce $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/.base
