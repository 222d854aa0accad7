PYTHON ?= python3
BIN := .venv/bin
SERVERS := postgres,mysql,asyncio,amqp,redis,mongodb,otel
LOWEST := .venv-lowest
# A quick part of the tests, in which every dependency has work to do.
LOWEST_TESTS := tests/e2e/test_tls.py tests/e2e/test_monitoring.py tests/coordinator/test_background.py \
	tests/coordinator/cli/test_operating.py tests/coordinator/web/console/test_sessions.py \
	tests/coordinator/web/test_api.py::test_scenario_25_only_health_needs_no_token \
	tests/coordinator/modes/machine/test_definitions.py tests/coordinator/modes/machine/test_expressions.py \
	tests/coordinator/store/test_server_trouble.py tests/tcc/test_autogenerate.py \
	tests/tcc/django/test_safe_defaults.py::test_a_lost_connection_is_replaced \
	tests/tcc/barrier/test_holds_and_purge.py tests/tcc/events/test_transports.py::test_patterns_route_alike
PYTEST := -m pytest -n 4 --dist loadfile --no-loadscope-reorder

# The tests start hundreds of processes. Without cached bytecode, each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long lint lowest bench simulate chaos

demo: .venv/with-base
	$(BIN)/tcc demo

test: .venv/with-test
	$(BIN)/python $(PYTEST) $(or $(ARGS),-m 'not long')

test-long: .venv/with-test
	$(BIN)/python $(PYTEST) -m long

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs on the lowest versions that setup.cfg allows. Test tools have no bounds, and get the newest versions that fit.
lowest: .venv/with-test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	grep -E '^ +[^ #]+>=' setup.cfg | $(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct - \
		> $(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/pins.txt --editable '.[$(SERVERS),test]'
	$(LOWEST)/bin/python -m pytest -n 3 --dist loadfile $(or $(ARGS),$(LOWEST_TESTS))

bench: .venv/with-bench
	$(BIN)/python -m tests.benchmarks $(ARGS)

simulate: .venv/with-test
	$(BIN)/python -m tests.simulation --seeds 100000 $(ARGS)

chaos: .venv/with-test
	$(BIN)/python -m tests.e2e.chaos $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-base: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(SERVERS),$*]'
	touch $@
