PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# Two processes, which each take whole files, since the tests of a file share servers and models.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-all test-slow test-long test-lowest lint benchmarks

demo: .venv/.installed
	$(BIN)/textmill demo

test: .venv/.installed-test
	$(PYTEST) -m "not slow"

test-slow: .venv/.installed-test
	$(PYTEST) -m "slow and not long"

test-all: test test-slow

test-long: .venv/.installed-test
	$(PYTEST) -m long

# The default tests, with each dependency at the lower bound that pyproject.toml gives it.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	sed -n '/^dependencies/,/^test =/p' pyproject.toml | grep -oE '[a-z0-9.-]+(\[[a-z]+\])?>=[0-9.]+' \
		| sed -E 's/(\[.*\])?>=/==/' > .venv-lowest/lowest.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/lowest.txt --editable ".[test]"
	$(subst $(BIN),.venv-lowest/bin,$(PYTEST)) -m "not slow"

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
