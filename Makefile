PYTHON ?= python3
BIN := .venv/bin
SERVERS := postgres,mysql,asyncio,amqp,otel

.PHONY: demo test lint bench simulate chaos

demo: .venv/with-base
	$(BIN)/tcc demo

test: .venv/with-test
	$(BIN)/python -m pytest -n 3 --dist loadfile $(ARGS)

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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
