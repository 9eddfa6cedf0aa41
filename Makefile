# Each target installs what it needs. ARGS is passed to the command: make demo ARGS="--port 8080"
PYTHON ?= python3
WORKERS ?= 3
# With RETRY=1, tests that fail are run once more, with no others beside them.
RETRY ?=
BIN := .venv/bin

.PHONY: help demo test test-unit test-slow test-all lint drill bench screenshot dist lock browser clean

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 18

demo: .venv/.demo ## start a local control plane with stuck deletions, and the dashboard
	@exec $(BIN)/limbo demo $(ARGS)

test-unit: .venv/.dev ## run the tests that need no server and no database, in under a minute
	$(BIN)/pytest -n auto --maxprocesses 4 -m unit $(ARGS)

test: CHOSEN = -m "not slow"
test-slow: CHOSEN = -m slow
test: ## run all but the slowest tests, then the database tests again on PostgreSQL
test-slow: ## run the tests that make test leaves out
test-all: ## run every test
test test-slow test-all: .venv/.dev browser
	$(BIN)/pytest -n $(WORKERS) --dist loadfile $(CHOSEN) $(ARGS)$(if $(RETRY), || $(BIN)/pytest --last-failed $(CHOSEN))
	@# pytest exits with 5 if it selects no tests. That is allowed only with ARGS or for test-slow.
	LIMBO_TEST_POSTGRES=1 $(BIN)/pytest -n 2 --dist loadfile $(CHOSEN) $(ARGS) || [ $$? = 5 -a -n "$(if $(ARGS),args)$(filter test-slow,$@)" ]

lint: .venv/.dev ## run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

drill: .venv/.dev ## kill or freeze each component while objects are being deleted
	$(BIN)/python -m bench.drills $(ARGS)

bench: .venv/.dev ## measure Limbo on 50,000 real objects, and on mock storms and fleets
	$(BIN)/python -m bench.run $(ARGS)

screenshot: .venv/.dev browser ## retake the pictures in the docs
	$(BIN)/python -m tests.ui.screenshot $(ARGS)

dist: .venv/.dev ## build the wheel and the source archive
	$(BIN)/python -m build

# No header and no index URL, so that the files name no registry and no local path.
COMPILE = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
lock: | $(BIN)/uv ## pin the dependencies after a change to pyproject.toml; ARGS=--upgrade takes newer versions
	$(COMPILE) --output-file requirements.txt $(ARGS)
	$(COMPILE) --output-file requirements-dev.txt --extra dev --constraint requirements.txt $(ARGS)

clean: ## remove the virtual environment and what was built
	rm -rf .venv dist

# Playwright's own Chromium is downloaded only if the machine has no Chromium.
browser: .venv/.dev
	@[ -n "$$LIMBO_CHROMIUM" ] || [ -n "$$(command -v chromium || command -v chromium-browser || command -v google-chrome)" ] \
		|| $(BIN)/playwright install --only-shell chromium \
		|| { command -v apt-get >/dev/null && [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
		|| { echo "The browser tests need Chromium. Install it, or set LIMBO_CHROMIUM to its path." >&2; exit 1; }

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Limbo needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	@$(BIN)/pip install --quiet --constraint requirements-dev.txt uv

.venv/.demo .venv/.dev: .venv/.%: pyproject.toml requirements-dev.txt | $(BIN)/uv
	@echo "Installing Limbo and its $* extra into .venv"
	@# uv is many times quicker, but does not read pip's configuration.
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements-dev.txt --editable '.[$*]' \
		|| $(BIN)/pip install --quiet --constraint requirements-dev.txt --editable '.[$*]'
	@touch $@
