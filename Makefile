# Each target sets up what it needs. Python 3.11 or later is the only prerequisite.
PYTHON ?= $(firstword $(foreach name,python3 python3.15 python3.14 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null)))
BIN := .venv/bin
UV := $(BIN)/uv
EXTRAS := --extra otel --extra postgres --extra sequence --extra temporal
# These suites test decisions that are made in memory, and are the same on any database.
STORE_BLIND := backoff never_twice once own_acts polling reads undeclared unseen_calls waiting

# Dependency groups of pyproject.toml, each pinned in tests/frameworks.
FRAMEWORKS := agents crewai

# Many tests start a Python, and without cached bytecode each would compile LangGraph again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-oldest test-newest test-servers test-install lint pins \
	test-frameworks wheel

demo: .venv/.product
	@$(BIN)/recovery demo

test: .venv/.tools
	$(BIN)/pytest -q -n auto $(ARGS)

# Kills a run at 200 random moments, and at every pass through each crash point.
test-long: .venv/.tools
	$(BIN)/pytest -q -m long $(ARGS)

# Every dependency is at its lower bound. Each has a suite here that uses it.
test-oldest: .venv-oldest/.ready
	SEEDS=15 .venv-oldest/bin/pytest -q -n auto --one-driver $(ARGS) \
		tests/supervisor tests/store tests/cli tests/policy tests/observing \
		tests/checkpoints/test_interface.py tests/report/test_page.py \
		tests/intercept/test_changes.py tests/attribution/test_judge.py \
		tests/attribution/test_sequence.py

# A quick pass on the newest Python that .ci/newest-python can get.
test-newest: .venv-newest/.ready
	@.venv-newest/bin/python --version
	.venv-newest/bin/pytest -q --one-driver $(ARGS) \
		tests/supervisor/test_annotations.py \
		tests/supervisor/test_promises.py tests/supervisor/test_effects.py \
		tests/supervisor/test_declarations.py \
		tests/supervisor/test_cancelling.py tests/intercept/test_tools.py \
		tests/checkpoints/test_interface.py tests/cli/test_run.py

# Starts PostgreSQL, PgBouncer and Temporal on loopback, and repeats on PostgreSQL the suites that use
# a store. .ci/install-servers installs them. These tests mostly wait, so workers outnumber cores.
test-servers: .venv/.tools
	$(BIN)/python -m pytest -q -n 3 -p tests.servers.plugin --one-driver \
		-m 'not long and not sqlite' $(ARGS) \
		tests/servers tests/store tests/cli tests/operating tests/rerun tests/supervisor \
		tests/search/test_learning.py tests/functions/test_both_engines.py \
		$(STORE_BLIND:%=--ignore=tests/supervisor/test_%.py)

# The adapters on the real frameworks, with the project installed from a wheel.
test-frameworks: $(FRAMEWORKS:%=test-frameworks-%)

test-frameworks-%: .venv-%/.ready wheel
	$(UV) pip install -q -p .venv-$* --no-deps --reinstall .venv/dist/*.whl
	.venv-$*/bin/pytest -q -o pythonpath= tests/frameworks $(ARGS)

wheel: | $(UV)
	$(UV) build -q --clear -p $(BIN)/python --out-dir .venv/dist

# Runs the demos from a wheel and from a git install, outside the repository.
test-install: .venv/.tools
	bash .ci/check-install

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pins: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt
	for group in $(FRAMEWORKS); do \
		$(UV) pip compile pyproject.toml --group $$group --universal --python-version 3.11 \
			--no-header --no-annotate --quiet --output-file tests/frameworks/$$group.txt || exit; \
	done

$(BIN)/pip:
	$(if $(PYTHON),,$(error No Python 3.11 or later was found. Name one: make PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv

$(UV): | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt uv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

.venv/.tools: pyproject.toml constraints.txt | $(UV)
	$(UV) pip install -q -p .venv -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.product

# The bounds are read first and alone, so one that cannot be installed is an error and is not raised
# in silence. uv keeps an output file's versions where it can, so all else stays at its pin.
.venv-oldest/.ready: pyproject.toml constraints.txt | $(UV)
	$(UV) venv -q --clear -p $(BIN)/python $(@D)
	$(UV) pip compile -q -p $(@D) pyproject.toml $(EXTRAS) --resolution lowest-direct --no-deps \
		-o $(@D)/bounds.txt
	cp constraints.txt $(@D)/pins.txt
	$(UV) pip compile -q -p $(@D) pyproject.toml $(EXTRAS) --extra test -c $(@D)/bounds.txt \
		-o $(@D)/pins.txt
	$(UV) pip install -q -p $(@D) -r $(@D)/pins.txt -e .
	@touch $@

.venv-newest/.ready: pyproject.toml constraints.txt | $(UV)
	python=$$(bash .ci/newest-python) && $(UV) venv -q --clear -p "$$python" $(@D)
	$(UV) pip install -q -p $(@D) -c constraints.txt -e '.[test]'
	@touch $@

$(FRAMEWORKS:%=.venv-%/.ready): .venv-%/.ready: tests/frameworks/%.txt | $(UV)
	$(UV) venv -q --clear -p $(BIN)/python $(@D)
	$(UV) pip install -q -p $(@D) -r $<
	@touch $@
