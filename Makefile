PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CONSTRAINTS ?= requirements/constraints.txt
INSTALL := $(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS)

.PHONY: demo test test-browser lint bench notebooks

demo: $(VENV)/.base
	$(BIN)/spikeenv demo $(ARGS)

# Tests run one a core, so each keeps to one thread.
test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# It needs Chromium or Chrome: on the PATH, or named by BROWSER_PATH.
test-browser: $(VENV)/.browser
	$(BIN)/python -m pytest tests/browser $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

# It serves the whole folder, so that the notebooks' links into docs/ open.
notebooks: $(VENV)/.notebooks
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks --ip 127.0.0.1 --LabApp.news_url=None \
		--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "spikeenv needs Python 3.11 or later: run make PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV); this takes a minute or more."

$(VENV)/.base: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.notebooks: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) --editable '.[notebooks]'
	touch $@ $(VENV)/.base

$(VENV)/.dev: pyproject.toml $(CONSTRAINTS) requirements/dev.txt requirements/peers.txt | $(BIN)/pip
	$(INSTALL) --editable '.[notebooks,ray]' --requirement requirements/dev.txt
	$(INSTALL) --no-deps --ignore-requires-python --requirement requirements/peers.txt
	touch $@ $(VENV)/.notebooks $(VENV)/.base

$(VENV)/.browser: $(VENV)/.notebooks requirements/browser.txt
	$(INSTALL) --requirement requirements/browser.txt
	touch $@
