PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO_MINUTES ?= 2
DEMO_DIR := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: install showdown demo test test-slow test-all lint gpu driver

install: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("cleanleague needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -r requirements.txt -e .
	touch $@

demo: install
	$(BIN)/python ppo_league.py --max-minutes $(DEMO_MINUTES) --run-dir $(DEMO_DIR)
	$(BIN)/python trueskill_eval.py --models-dir $(DEMO_DIR)

showdown: install
	$(BIN)/python -m cleanleague.games.showdown.install

# Without Node.js, the Showdown tests are skipped.
test: install $(if $(shell command -v npm),showdown)
	$(BIN)/python -m pytest -m "not slow"

test-slow: install $(if $(shell command -v npm),showdown)
	$(BIN)/python -m pytest -m slow

test-all: test test-slow

# Both say why they skip where there is no GPU.
gpu: install
	$(BIN)/python -m pytest tests/test_gpu.py --numprocesses 0 -rs
	$(BIN)/python -m benchmarks.devices

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Only after editing the Java. It needs a JDK, version 17 or later.
driver: install
	$(BIN)/python -m cleanleague.games.microrts.build
