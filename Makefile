ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
BASE ?= main

.PHONY: study test test-slow soak regressions lint reference

study: .venv/study.stamp
	$(BIN)/normaleq study $(ARGS)

test: .venv/test.stamp
	$(BIN)/pytest -m "not slow" --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-slow: .venv/test.stamp
	$(BIN)/pytest -m slow $(ARGS)

# For example: make soak ARGS="--minutes 60 --seed 5000"
soak: .venv/test.stamp
	$(BIN)/python -m tests.soak $(ARGS)

regressions: .venv/bench.stamp
	$(BIN)/python -m benchmarks.regressions.gate "$(BASE)"

lint: .venv/test.stamp .venv/lint.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Move the old reports/reference away first: results of different code are never pooled.
reference: .venv/peers.stamp
	$(BIN)/normaleq study --profile full --out reports/reference
	$(BIN)/normaleq study --profile real --out reports/reference
	$(BIN)/python docs/publish.py

.venv/peers.stamp: EXTRA = peers,data
.venv/study.stamp: EXTRA = sklearn,excel,data
.venv/bench.stamp: EXTRA = bench
.venv/test.stamp: EXTRA = test
.venv/lint.stamp: EXTRA = lint
.venv/%.stamp: pyproject.toml | .venv/made
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRA)]"
	touch $@

.PRECIOUS: .venv/made
.venv/made:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "normaleq needs Python 3.14 or later. Try: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	touch $@
