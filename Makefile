PYTHON ?= python$(file <.python-version)
BIN := .venv/bin
# httpcore2 2.19 overflows on a timeout of over 24 days, which some environments set.
export HF_HUB_ETAG_TIMEOUT := 600

.PHONY: demo test test-all lint install

demo: install
	$(BIN)/bq run jobs/demo.yaml

test: lint
	$(BIN)/pytest -m 'not slow'

test-all: lint
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
