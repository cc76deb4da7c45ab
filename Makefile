PYTHON ?= python3
VENV ?= .venv
MODEL ?= HuggingFaceTB/SmolLM2-1.7B-Instruct
# More flags for `mortise serve`, or for pytest.
ARGS ?=
# pip's arguments for another build of torch than the one that suits this machine.
export TORCH ?=

NATIVE := $(wildcard $(addprefix services/worker/src/mortise_worker/runners/native/*,.h .cpp))
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(abspath $(VENV))/redis/bin:$(abspath $(VENV))/servers/bin:$(abspath $(VENV))/llama/bin:$(abspath $(VENV))/node/bin:$(PATH)
# Modules are compiled when they are first imported, as most of those installed never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test test-quick test-programs test-faults test-install lint format stubs lock images dist publish cluster e2e e2e-images soak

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
	$(BIN)/pytest tests/install/test_install.py $(ARGS)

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

lock: $(VENV)/installed-dev
	$(BIN)/uv lock $(ARGS)
	. scripts/versions.sh && sed -i.old -E "s/^(version|appVersion): .*/\1: $$VERSION/" charts/mortise/Chart.yaml
	@rm charts/mortise/Chart.yaml.old

images:
	scripts/images.sh

dist: $(VENV)/installed-dev
	scripts/release.sh dist

publish: dist
	scripts/release.sh publish

cluster: $(VENV)/installed-dev
	e2e/demo.sh

soak: $(VENV)/installed-dev test-programs
	$(BIN)/python -m tests.faults.soak $(ARGS)

e2e: $(VENV)/installed-dev
	@scripts/install-servers.sh $(abspath $(VENV))/servers
	e2e/run $(ARGS)

e2e-images: $(VENV)/installed-dev
	e2e/run --images

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Mortise needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml uv.lock $(NATIVE) | $(VENV)/pyvenv.cfg
	scripts/install-locked.sh $*
	@touch $@
