# Each target sets up what it needs. Python 3.11 or later is the only prerequisite.
PYTHON ?= $(firstword $(foreach name,python3 python3.14 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null)))
BIN := .venv/bin
OLDEST_LANGGRAPH := $(shell sed -n 's/.*"langgraph>=\([0-9.]*\).*/\1/p' pyproject.toml)

.PHONY: demo test test-long test-oldest test-servers test-install lint pins

demo: .venv/.product
	@$(BIN)/recovery demo

test: .venv/.tools
	$(BIN)/pytest -q -n auto $(ARGS)

# Kills a run at 200 random moments, and at every pass through each fault point.
test-long: .venv/.tools
	$(BIN)/pytest -q -m long

test-oldest: .venv-oldest/.ready
	.venv-oldest/bin/pytest -q -n auto tests/supervisor

# Starts PostgreSQL and Temporal on loopback, and repeats on PostgreSQL the suites that use a store.
# .ci/install-servers installs both.
test-servers: .venv/.tools
	$(BIN)/python -m pytest -q -p tests.servers.plugin -m 'not long and not sqlite' $(ARGS) \
		tests/servers tests/store tests/cli tests/supervisor tests/search/test_learning.py

# Runs the demos from a wheel and from a git install, outside the repository.
test-install: .venv/.tools
	PYTHON=$(PYTHON) bash .ci/check-install

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pins: .venv/.tools
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt

.venv/bin/pip .venv-oldest/bin/pip:
	$(if $(PYTHON),,$(error No Python 3.11 or later was found. Name one: make PYTHON=/path/to/python))
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/.product: pyproject.toml constraints.txt | .venv/bin/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

.venv/.tools: pyproject.toml constraints.txt | .venv/bin/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.product

# The pins hold here too, but for LangGraph and the packages that must match it.
.venv-oldest/.ready: pyproject.toml constraints.txt | .venv-oldest/bin/pip
	grep -vE '^(langgraph|langchain==|websockets)' constraints.txt > .venv-oldest/constraints.txt
	.venv-oldest/bin/pip install -q -c .venv-oldest/constraints.txt -e . \
		langgraph==$(OLDEST_LANGGRAPH) langchain langgraph-checkpoint-sqlite pytest pytest-xdist
	@touch $@
