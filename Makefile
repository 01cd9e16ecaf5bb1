PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint bench simulate

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]' --editable clients/python
	touch $@

demo: install
	@$(BIN)/python examples/demo.py

test: install
	$(BIN)/pytest --quiet --numprocesses auto

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

simulate: install
	$(BIN)/python -m tests.simulation --steps 1000000
	$(BIN)/python -m tests.simulation.stripe_year

bench: install
	@$(BIN)/python -m bench $(ONLY)
