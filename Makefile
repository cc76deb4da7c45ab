PYTHON ?= python3
VENV ?= .venv
MODEL ?= HuggingFaceTB/SmolLM2-1.7B-Instruct
# More flags for `mortise serve`, or for pytest.
ARGS ?=
# Named on its own so that a machine without a GPU can point at a CPU build, which is gigabytes smaller.
TORCH ?= torch==2.13.0

NATIVE := $(wildcard $(addprefix services/worker/src/mortise_worker/runners/native/*,.h .cpp))
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(abspath $(VENV))/redis/bin:$(abspath $(VENV))/servers/bin:$(abspath $(VENV))/llama/bin:$(abspath $(VENV))/node/bin:$(PATH)
# Modules are compiled when they are first imported, as most of those installed never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test test-quick test-programs test-faults test-install lint format stubs images e2e e2e-images

serve: $(VENV)/installed-all
	@exec $(BIN)/mortise serve $(MODEL) $(ARGS)

test:
	@$(MAKE) --no-print-directory --jobs 2 lint test-programs
	$(BIN)/pytest --numprocesses 2 $(ARGS)

test-quick: $(VENV)/installed-dev
	$(BIN)/pytest tests --quick --numprocesses 2 $(ARGS)

test-programs:
	@scripts/install-redis.sh $(abspath $(VENV))/redis
	@scripts/install-servers.sh $(abspath $(VENV))/servers
	@scripts/install-llama.sh $(abspath $(VENV))/llama
	@scripts/install-chromium.sh
	@scripts/install-agents.sh $(abspath $(VENV))/node

test-faults: $(VENV)/installed-dev test-programs
	$(BIN)/pytest tests/faults $(ARGS)

test-install: $(VENV)/installed-dev
	TORCH='$(TORCH)' $(BIN)/pytest tests/install/test_install.py $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@fresh=$$(mktemp -d) && scripts/stubs.sh $$fresh && \
	  diff -r -x __pycache__ -x __init__.py $$fresh/mortise_proto/v2 proto/src/mortise_proto/v2 || \
	  { echo "The gRPC stubs are stale: run 'make stubs'." >&2; exit 1; }

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

stubs: $(VENV)/installed-dev
	scripts/stubs.sh proto/src

images:
	scripts/images.sh

e2e: $(VENV)/installed-dev
	@scripts/install-servers.sh $(abspath $(VENV))/servers
	e2e/run $(ARGS)

e2e-images: $(VENV)/installed-dev
	e2e/run --images

$(VENV)/installed-torch:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Mortise needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile $(TORCH)
	@touch $@

$(VENV)/installed-%: pyproject.toml $(NATIVE) $(VENV)/installed-torch
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	@touch $@
