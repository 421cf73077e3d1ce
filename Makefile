PYTHON ?= python3
BIN := .venv/bin
# Packages are installed uncompiled, so each process would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-tools test-slow lint check-all

demo: .venv/installed
	$(BIN)/python -m experiments.run --config=calm_mimic.py

# A test file stays on one worker, so its shared fixtures are built once.
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile
TOOL_TESTS := tests/experiments/benchmarks tests/test_packaging.py

test: .venv/installed-test
	$(PYTEST) $(addprefix --ignore=,$(TOOL_TESTS))

test-tools: .venv/installed-test
	$(PYTEST) $(TOOL_TESTS)

test-slow: .venv/installed-test
	$(BIN)/python -m pytest -m slow

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-all: lint test test-tools test-slow check-bazel check-h100 check-tpu check-newest-jax check-install

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("calm-jax needs Python 3.11 or later: set PYTHON=." \
		if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/installed-test: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile $(if $(LOCK),--constraint $(LOCK)) --editable '.[test]'
	touch $@ .venv/installed

include .ci/accelerators.mk
include .ci/packaging.mk
