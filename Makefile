PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
BUILT_FROM := pyproject.toml CMakeLists.txt $(wildcard native/*)
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test quick lint

demo: .venv/installed-for-demo
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

# The tests start hundreds of processes, which must not each compile the package.
test: lint
	$(BIN)/python -m compileall -q src
	$(PYTEST)

quick: $(INSTALLED)
	$(PYTEST) -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-for-demo: $(BUILT_FROM)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable . torch==2.13.0
	touch $@

$(INSTALLED): $(BUILT_FROM)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
