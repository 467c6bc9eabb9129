PYTHON ?= python3
WHEELS ?= dist
BIN := .venv/bin
INSTALLED := .venv/installed
BENCH := .venv-bench
TOOLS := .venv-tools
NATIVE := -C cmake.define.FEEDLINE_REQUIRE_NATIVE=ON
BUILT_FROM := pyproject.toml CMakeLists.txt $(wildcard native/*)
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

# A module is compiled at its first import, once for the hundreds of processes that the tests start. That is far
# quicker than having pip compile all that it installs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint wheel test-install test-versions test-peers test-gpu gpu-wheels bench

demo: .venv/installed-for-demo
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

test: lint
	$(PYTEST)

TESTS ?= $(addprefix tests/,contract engine golden loader pipeline plan storage streams workers) $(wildcard tests/test_*.py)

quick: $(INSTALLED)
	$(PYTEST) -m "not slow" $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-for-demo: $(BUILT_FROM)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable . psutil torch==2.13.0
	touch $@

# The package installs without its native code too, but then that would go untested.
$(INSTALLED): $(BUILT_FROM)
	bash .ci/system-packages $(PYTHON)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]" $(NATIVE)
	touch $@

# The wheel is built from the sdist, which shows that to be complete. auditwheel copies libjpeg-turbo in.
wheel: $(TOOLS)/installed
	rm -rf dist build/unbundled
	$(TOOLS)/bin/python -m build --outdir build/unbundled $(NATIVE)
	PATH="$(abspath $(TOOLS))/bin:$$PATH" auditwheel repair --wheel-dir dist build/unbundled/*.whl
	mv build/unbundled/*.tar.gz dist
	$(TOOLS)/bin/twine check --strict dist/*

test-install: $(TOOLS)/installed
	$(TOOLS)/bin/pytest -m install tests/install $(ARGS)

# Each file in tests/frameworks/versions pins older frameworks. They go in a folder that shadows the environment's own,
# without their dependencies, so that torch is not installed again. A shadowed package's pytest plugin would not load.
VERSIONS ?= floors 5.0 5.17
FRAMEWORK_TESTS ?= $(wildcard $(addprefix tests/frameworks/test_,accelerate* deepspeed.py stored* streams* trainer* trl*))

test-versions: $(addprefix test-version-,$(VERSIONS))

test-version-floors: FRAMEWORK_TESTS += tests/frameworks/test_lightning.py
test-version-%: $(INSTALLED) build/versions/%/installed
	PYTHONPATH="$(abspath build/versions/$*)" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(PYTEST) -p xdist -p timeout $(FRAMEWORK_TESTS) $(ARGS)

.PRECIOUS: build/versions/%/installed
build/versions/%/installed: tests/frameworks/versions/%.txt | $(INSTALLED)
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-deps --target $(@D) --requirement $<
	touch $@

$(TOOLS)/installed: Makefile
	bash .ci/system-packages $(PYTHON)
	test -x $(TOOLS)/bin/pip || $(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet auditwheel build hypothesis patchelf pytest pytest-timeout twine
	touch $@

# For a machine that has its own torch, and perhaps no network.
test-gpu:
	bash tests/gpu/run "$(PYTHON)" "$(WHEELS)" "$(PHOTOS)"

# What test-gpu installs. Make it where there is a network, with the GPU machine's version of Python.
gpu-wheels: wheel
	$(TOOLS)/bin/pip download --quiet --dest "$(WHEELS)" dist/feedline-*.whl hypothesis psutil pytest pytest-timeout

bench: $(BENCH)/built
	@$(BENCH)/bin/python -m benchmarks.side_by_side $(if $(PHOTOS),--photos "$(PHOTOS)") $(if $(TEXT),--text "$(TEXT)") \
		$(if $(ONLY),--only "$(ONLY)") $(ARGS)

# In the benchmarks' environment, which has timm and torchvision. The tests themselves stay offline.
test-peers: $(BENCH)/built
	$(BENCH)/bin/pip install --quiet --requirement tests/peers/requirements.txt
	$(BENCH)/bin/hf download --quiet timm/resnet18.a1_in1k config.json model.safetensors
	$(BENCH)/bin/hf download --quiet google/vit-base-patch16-224 config.json preprocessor_config.json
	for name in openai-community/gpt2 HuggingFaceTB/SmolLM2-135M-Instruct FacebookAI/roberta-base; do \
		$(BENCH)/bin/hf download --quiet $$name tokenizer.json; done
	$(BENCH)/bin/pytest tests/peers $(ARGS)

$(BENCH)/peers: benchmarks/requirements.txt
	test -x $(BENCH)/bin/pip || $(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --requirement $<
	touch $@

$(BENCH)/built: $(BENCH)/peers pyproject.toml CMakeLists.txt $(shell find src native -type f ! -name '*.pyc')
	$(BENCH)/bin/pip install --quiet . -C build-dir=build/bench $(NATIVE)
	touch $@
