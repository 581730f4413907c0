PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
BENCH = .venv-bench

.PHONY: run test soak lint bench clean

run: $(VENV)/.installed
	$(BIN)/warlockd run --config etc/agent.toml

test: $(VENV)/.installed-test
	$(BIN)/pytest -n 4 $(ARGS)

soak: $(VENV)/.installed-test
	WARLOCKD_SOAK=1 WARLOCKD_KILLS=500 $(BIN)/pytest --timeout=3600 tests/faults $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(BENCH)/.installed-peers
	command -v redis-server >/dev/null || { apt-get update && apt-get install --yes redis-server; }
	$(BENCH)/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv* .runtime build dist *.egg-info

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || packaging/require python3-venv
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@

$(BENCH)/.installed-peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --editable . --config-settings editable_mode=compat --requirement benchmarks/requirements.txt
	@touch $@

-include packaging/packaging.mk
