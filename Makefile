PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# Two processes, which each take whole files, since the tests of a file share servers and models.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-all test-slow test-long lint benchmarks

demo: .venv/.installed
	$(BIN)/textmill demo

test: .venv/.installed-test
	$(PYTEST) -m "not slow"

test-slow: .venv/.installed-test
	$(PYTEST) -m "slow and not long"

test-all: test test-slow

test-long: .venv/.installed-test
	$(PYTEST) -m long

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# For example: make benchmarks ARGS="bpe shards --rounds 5"
benchmarks: .venv/.installed-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "textmill needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	@echo "Installing textmill in .venv, which takes a few minutes"
	$(INSTALL) .
	@touch $@

.venv/.installed-%: pyproject.toml constraints.txt .venv/pyvenv.cfg
	@echo "Installing textmill[$*] in .venv, which takes a few minutes"
	$(INSTALL) ".[$*]"
	@touch $@ .venv/.installed
