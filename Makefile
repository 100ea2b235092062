PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-all test-slow lint benchmarks

demo: .venv/.installed
	$(BIN)/textmill demo

test: .venv/.installed-test
	$(BIN)/pytest -m "not slow"

test-slow: .venv/.installed-test
	$(BIN)/pytest -m slow

test-all: test test-slow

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
