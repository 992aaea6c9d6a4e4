PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export DO_NOT_TRACK := 1

.PHONY: help demo test test-quick lint test-all test-warehouse bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/demo.stamp ## Watch the gate refuse a flawed change, then pass the mended one
	@PATH="$$(cd $(BIN) && pwd):$$PATH" sh examples/demo.sh

test: $(VENV)/dev.stamp ## Run the tests, on DuckDB and on a Postgres that they start
	$(BIN)/pytest -n 2 --dist worksteal -ra

test-quick: $(VENV)/dev.stamp ## Run only the tests of logic, which need no dbt project or server
	$(BIN)/pytest -n 2 --dist worksteal -ra -m quick

lint: $(VENV)/dev.stamp ## Check style, types and the import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-all: test ## Also run the shared suite on every supported warehouse and dbt version
	$(BIN)/pytest -n 2 --dist loadgroup -ra tests/matrix

test-warehouse: $(VENV)/dev.stamp ## Run the shared suite on your own warehouse: PROFILE=name TARGET=name
	$(BIN)/pytest -ra tests/matrix/test_shared.py tests/matrix/test_diff.py \
		--own-profile="$(PROFILE)" --own-target="$(TARGET)"

bench: $(VENV)/dev.stamp ## Time the gate against the tools that it replaces
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.diff

# Each stamp is named after the extra that it installs.
$(VENV)/%.stamp: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo "Python 3.10 or later is needed. Name one: make PYTHON=python3.12"; exit 1; }
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing ciguard and dbt in $(VENV). This takes a minute or two, once."
	$(BIN)/python -m pip install -qq --disable-pip-version-check --editable '.[$*]'
	@touch $@
