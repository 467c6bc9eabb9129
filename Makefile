PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
BENCH := .venv-bench
BUILT_FROM := pyproject.toml CMakeLists.txt $(wildcard native/*)
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test quick lint bench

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

bench: $(BENCH)/built
	@$(BENCH)/bin/python -m benchmarks.side_by_side $(if $(PHOTOS),--photos "$(PHOTOS)") $(if $(TEXT),--text "$(TEXT)") \
		$(if $(ONLY),--only "$(ONLY)") $(ARGS)

$(BENCH)/peers: benchmarks/requirements.txt
	test -x $(BENCH)/bin/pip || $(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --requirement $<
	touch $@

$(BENCH)/built: $(BENCH)/peers pyproject.toml CMakeLists.txt $(shell find src native -type f ! -name '*.pyc')
	$(BENCH)/bin/pip install --quiet . -C build-dir=build/bench -C cmake.define.FEEDLINE_REQUIRE_NATIVE=ON
	touch $@
