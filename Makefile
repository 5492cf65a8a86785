PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test bench

demo: $(VENV)/.base
	$(BIN)/genbound demo

test: $(VENV)/.dev $(VENV)/.browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# One benchmark alone: make bench ONLY=forest
bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(VENV)/.base

# Tried once. Without a browser, the tests of the pages skip and say why.
$(VENV)/.browser: | $(VENV)/.dev
	command -v "$${CHROMIUM:-chromium}" || $(BIN)/playwright install --only-shell chromium || \
		echo "No Chromium: install it, or name it in CHROMIUM."
	touch $@
