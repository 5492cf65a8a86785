PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOCK := requirements-dev.lock
# A second install: the oldest Python and libraries that pyproject.toml allows, and no PyTorch.
# To try PyTorch's floor too, 3 GB more, give another FLOORS, with FLOOR_EXTRAS and FLOOR_TESTS.
FLOORS ?= $(VENV)/floors
FLOOR_EXTRAS ?= cluster
FLOOR_TESTS ?= tests/cli tests/data tests/runs tests/analysis/test_audit.py \
	tests/execution/test_cluster.py tests/measuring/test_cases.py \
	-k "not (kill or stop_with or the_demo)"
ADULT := $(wildcard $(GENBOUND_DATA)/tables/adult.csv.gz)
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/pytest -q -n 2 --dist worksteal
QUICK_TESTS := tests/bounds tests/information tests/analysis tests/project/test_pinned.py

# The installs compile nothing beforehand. Without a cache, every new process would take seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test slow docs floors gpu bench lock

demo: $(VENV)/.base
	$(BIN)/genbound demo

quick: $(VENV)/.dev
	$(BIN)/ruff check .
	$(PYTEST) -m "not slow" $(QUICK_TESTS)

test: $(VENV)/.dev $(VENV)/.browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST) -m "not slow"

slow: $(VENV)/.dev $(VENV)/.browser
	$(PYTEST) -m slow

floors: $(FLOORS)/.installed
	rm -rf $(FLOORS)/runs
	$(FLOORS)/bin/genbound demo --out $(FLOORS)/runs/demo
	$(FLOORS)/bin/genbound certify $(if $(ADULT),$(ADULT) --target income,breast-cancer) \
		--model boosting --out $(FLOORS)/runs/certificate
	$(ONE_THREAD) $(FLOORS)/bin/pytest -q -n 2 --dist loadfile $(FLOOR_TESTS)

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

gpu: $(VENV)/.dev
	$(BIN)/python -c "from benchmarks.gpu import require_gpu; require_gpu()"
	$(BIN)/pytest -q -m gpu
	$(BIN)/python -m benchmarks.gpu

# One benchmark alone: make bench ONLY=forest
bench: $(VENV)/.dev $(VENV)/.peers
	PYTHONPATH=$(VENV)/peers $(BIN)/python -m benchmarks $(ONLY)

# After a change to pyproject.toml. It keeps the other versions, unless you add UPGRADE=--upgrade.
lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file $(LOCK) $(UPGRADE)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install --quiet --constraint $(LOCK) uv

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.dev: pyproject.toml $(LOCK) | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint $(LOCK) --editable '.[dev]'
	touch $@ $(VENV)/.base

$(FLOORS)/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python 3.11 $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct \
		--editable '.[$(FLOOR_EXTRAS)]'
	$(BIN)/uv pip install --quiet --python $(FLOORS) --constraint $(LOCK) \
		hypothesis lightgbm mpmath openpyxl polars pytest pytest-xdist
	touch $@

# The tools that the benchmarks compare with. They use the libraries of the development install.
$(VENV)/.peers: benchmarks/peers.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/peers --requirement $<
	touch $@

# Tried once. Without a browser, the tests of the pages skip and say why.
$(VENV)/.browser: | $(VENV)/.dev
	command -v "$${CHROMIUM:-chromium}" || $(BIN)/playwright install --only-shell chromium || \
		echo "No Chromium: install it, or name it in CHROMIUM."
	touch $@
