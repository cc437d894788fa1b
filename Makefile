PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14
# Three workers keep two cores busy, since many tests wait for a server or the disk.
PYTEST := pytest -n 3 --dist worksteal

.PHONY: demo test test-quick test-lowest test-newest test-examples lint docs bench

demo: $(VENV)/.has-base
	$(BIN)/pca-dist demo

# Compiled first, for the many tests that start a process where Python writes no bytecode.
test: $(VENV)/.has-test
	@$(BIN)/python -m compileall -q pca_dist
	$(BIN)/$(PYTEST)

test-quick: $(VENV)/.has-test
	$(BIN)/$(PYTEST) -m "not slow"

# Each of these two starts afresh, in an environment of its own.
test-lowest: INTERPRETER = $(OLDEST_PYTHON)
test-lowest: RESOLUTION = lowest-direct
test-newest: INTERPRETER = $(NEWEST_PYTHON)
test-newest: RESOLUTION = highest
test-lowest test-newest: test-%: | $(BIN)/uv
	$(BIN)/uv venv --clear --python $(INTERPRETER) $(VENV)-$*
	$(BIN)/uv pip install --compile-bytecode --python $(VENV)-$* --resolution $(RESOLUTION) \
		--editable ".[test]"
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

$(BIN)/uv:
	@echo "Making a virtual environment in $(VENV), with the installer uv."
	@test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet "uv>=0.8"

# One stamp for each extra, and "base" for none, so that only changed requirements install again.
# uv is many times quicker than pip, but only pip knows a mirror that is set in pip's own config.
$(VENV)/.has-%: REQUIREMENT = $(if $(filter base,$*),.,.[$*])
$(VENV)/.has-%: pyproject.toml | $(BIN)/uv
	@echo "Installing pca-dist$(REQUIREMENT:.%=%) and its libraries into $(VENV)."
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --editable "$(REQUIREMENT)" \
		|| $(BIN)/python -m pip install --editable "$(REQUIREMENT)"
	@touch $@
