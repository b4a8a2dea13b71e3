PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS := constraints.txt
BIN := $(VENV)/bin
# Few of the installed modules are ever imported, so each is compiled and cached at its first import.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint $(CONSTRAINTS)
# A worker for each core, each with one thread: the tests' matrices are too small to share out.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: demo test pytest quick lint docs lowest newest real-models interop reproduce

demo: $(VENV)/.base
	$(BIN)/efface demo

test: lint pytest

pytest: $(VENV)/.dev
	$(PYTEST)

quick: $(VENV)/.dev
	$(PYTEST) -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/python -m tools.api_reference

# The tests again, with each dependency at the lower bound that pyproject.toml gives it.
# scikit-learn 1.6 cannot import its estimator checks beside anndata without that variable.
lowest: build/lowest.txt
	SCIPY_ARRAY_API=1 $(MAKE) pytest VENV=build/lowest CONSTRAINTS=$<

# The quick tests, on the newest Python on the PATH and the newest release of each dependency.
NEWEST_PYTHON ?= $(firstword $(foreach minor,17 16 15 14 13 12,$(shell python3.$(minor) -c "" 2>/dev/null && echo python3.$(minor))) python3)
NEWEST_VENV = build/newest-$(notdir $(NEWEST_PYTHON))
newest:
	rm -f $(NEWEST_VENV)/.dev
	PIP_UPGRADE=1 PIP_UPGRADE_STRATEGY=eager $(MAKE) quick PYTHON=$(NEWEST_PYTHON) VENV=$(NEWEST_VENV) CONSTRAINTS=/dev/null

build/lowest.txt: pyproject.toml
	mkdir -p build
	grep -oE '"[^" ]+>=[0-9.]+"' $< | sed -E 's/"//g; s/\[.*\]//; s/>=/==/' | sort -u > $@

# Encodes and exports with published models, which takes about 2 GB of downloads.
real-models: $(VENV)/.dev
	$(BIN)/pytest tests/real_models.py

# Checks against Spark (which needs Java), Hugging Face datasets, and two Ray nodes with an S3 server.
interop: $(VENV)/.dev
	$(INSTALL) --editable ".[interop]"
	$(BIN)/python -m benchmarks.round_trip
	$(BIN)/python -m benchmarks.cluster

# make reproduce ARGS="--parts methods --sets dialect"; see docs/papers.md
reproduce: $(VENV)/.dev
	$(BIN)/python -m benchmarks.reproduce $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/.base
