# Each target does its own set-up, in the virtual environment $(VENV).
SHELL := bash
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet
export OMP_NUM_THREADS ?= 1
# The tests start hundreds of processes, and each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-real test-all lint tools bench soak release-check clean

demo: $(VENV)/.base
	@rm -rf demo
	$(BIN)/graphagent run --content --journal demo examples/support.py
	$(BIN)/graphagent score ticket-3 helpful=false --journal demo
	$(BIN)/graphagent show demo --trace-id ticket-3
	$(BIN)/graphagent replay --source demo --journal demo --trace-id ticket-3 --call examples.support:answer
	@echo
	@echo "The model was a scripted stand-in. To open these runs in the live page:"
	@echo "  $(BIN)/graphagent ui demo"

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2 -m "not real"

test-real: $(VENV)/.real tools
	$(BIN)/pytest -q -n 2 -m real

test-all: test test-real

lint: $(VENV)/.real
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pip check

release-check: $(VENV)/.test
	PYTHON=$(abspath $(BIN))/python .ci/release

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/engine.py

soak: $(VENV)/.bench
	$(BIN)/python benchmarks/soak.py engine
	$(BIN)/python benchmarks/soak.py langgraph
	$(BIN)/python benchmarks/soak.py tool-loop

tools: .tools/jaeger .tools/mermaid .tools/node-sdk .tools/uv
	$(PYTHON) tests/agent_environments.py .tools

clean:
	rm -rf $(VENV) .tools demo

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade "pip>=25.1"
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.test: $(VENV)/.base
	$(INSTALL) --editable ".[dev,data]" --group test
	@touch $@

$(VENV)/.real: $(VENV)/.test
	$(INSTALL) --editable ".[gnn,dask]" --group real
	@touch $@

$(VENV)/.bench: $(VENV)/.base
	$(INSTALL) --group bench
	@touch $@

.tools/jaeger:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge jaeger-all-in-one

.tools/mermaid:
	npm install --silent --no-package-lock --prefix $@ mermaid@13 m11@npm:mermaid@11

.tools/node-sdk:
	npm install --silent --no-package-lock --prefix $@ @opentelemetry/api@1.9.1 \
	  @opentelemetry/{resources,sdk-trace-base}@2.12.2 \
	  @opentelemetry/{sdk-logs,exporter-logs-otlp-http,exporter-trace-otlp-http,exporter-trace-otlp-proto}@0.223.3

.tools/uv:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet uv
