PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# On Linux, TORCH=cpu installs the build of torch that comes without CUDA.
TORCH ?=
CPU_TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
DEMO_MINUTES ?= 2
DEMO_DIR := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: install install-core showdown demo test test-slow test-all lint gpu driver

install: $(VENV)/.installed

# Only what training and rating need, at the same versions: no extras, test tools or linters.
install-core: $(VENV)/.installed-core

$(VENV)/.installed: $(VENV)/.installed-core
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

$(VENV)/.installed-core: requirements.txt pyproject.toml
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("The pinned versions need Python 3.11 to 3.14. Name one: make PYTHON=python3.14")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(if $(filter cpu,$(TORCH)),$(BIN)/python -m pip install --no-deps -c requirements.txt torch --index-url $(CPU_TORCH_INDEX))
	$(BIN)/python -m pip install -c requirements.txt -e .
	touch $@

demo: install-core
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
gpu: install-core
	$(BIN)/python -m pip install --quiet -c requirements.txt pytest pytest-xdist
	$(BIN)/python -m pytest tests/test_gpu.py --numprocesses 0 -rs
	$(BIN)/python -m benchmarks.devices

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Only after editing the Java. It needs a JDK, version 17 or later.
driver: install
	$(BIN)/python -m tools.build_driver
