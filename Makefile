PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PARALLEL := -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: run demo test test-lowest lint docs bench bench-peers soak fuzz test-agents test-nginx

run: .venv/.run
	$(BIN)/toolmend serve $(if $(UPSTREAM),--upstream '$(UPSTREAM)') $(ARGS)

demo: .venv/.run
	$(BIN)/toolmend demo $(ARGS)

# Without bytecode, each worker and each program that a test starts would compile everything anew.
test: .venv/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest $(PARALLEL) $(ARGS)

# The tests again, with the oldest release of each dependency that pyproject.toml allows.
test-lowest: .venv/.dev
	$(PIP) uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv-lowest
	$(BIN)/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct --no-deps \
		pyproject.toml --output-file .venv-lowest/lowest.txt
	$(BIN)/uv pip install --quiet --python .venv-lowest -c .venv-lowest/lowest.txt -e '.[dev]'
	.venv-lowest/bin/pytest $(PARALLEL) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

docs: .venv/.dev
	$(BIN)/python -m docs.tables

bench: .venv/.dev
	$(PIP) json-repair
	$(BIN)/python -m bench.library
	$(BIN)/python -m bench.speed $(ARGS)

# Other proxies, for `make bench` to measure too. They need PYTHON to be 3.12 or later.
bench-peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet toolrails forge-guardrails 'litellm[proxy]'

soak: .venv/.dev
	$(BIN)/python -m bench.soak $(ARGS)

fuzz: .venv/.dev
	$(PIP) atheris
	$(BIN)/python -m bench.fuzz -max_total_time=600 $(ARGS)

# Needs npm, and 3 GB for the agents. CrewAI pins an older OpenAI SDK, so it is installed apart.
test-agents:
	$(PYTHON) -m venv .venv-agents
	.venv-agents/bin/pip install --quiet -e '.[dev]' -r tests/optional/requirements.txt
	$(PYTHON) -m venv .venv-crewai
	.venv-crewai/bin/pip install --quiet crewai
	cd tests/optional && npm install --silent --no-package-lock
	tests/optional/isolated.sh .venv-agents/bin/pytest -q \
		$(addprefix tests/optional/test_,frameworks.py no_worse.py agents.py) $(ARGS)

# Needs nginx on PATH.
test-nginx: .venv/.dev
	$(BIN)/pytest -q tests/optional/test_nginx.py

.venv/.run: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "toolmend needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	@touch $@

.venv/.dev: .venv/.run
	$(PIP) -e '.[dev]'
	@touch $@
