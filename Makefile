PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14
PYTEST := pytest -n 2 --dist worksteal

.PHONY: demo test test-quick test-lowest test-newest test-examples lint docs bench

demo: $(VENV)/.has-all
	$(BIN)/pca-dist demo

test: $(VENV)/.has-test
	$(BIN)/$(PYTEST)

test-quick: $(VENV)/.has-test
	$(BIN)/$(PYTEST) -m "not slow"

# pip cannot choose the lowest versions, so these two use uv. Each starts afresh.
test-lowest: INTERPRETER = $(OLDEST_PYTHON)
test-lowest: RESOLUTION = lowest-direct
test-newest: INTERPRETER = $(NEWEST_PYTHON)
test-newest: RESOLUTION = highest
test-lowest test-newest: test-%: $(VENV)/.has-versions
	$(BIN)/uv venv --clear --python $(INTERPRETER) $(VENV)-$*
	$(BIN)/uv pip install --python $(VENV)-$* --resolution $(RESOLUTION) --editable ".[test]"
	$(VENV)-$*/bin/$(PYTEST)

test-examples: $(VENV)/.has-test $(VENV)/.has-torch
	$(BIN)/pytest tests/examples

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/python -m docs.tools.reference
	$(BIN)/mkdocs build

bench: $(VENV)/.has-all $(VENV)/.has-bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that pip runs again only when the requirements change.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
