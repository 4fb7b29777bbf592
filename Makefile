PYTHON ?= python3
BIN := .venv/bin

RUNNABLE := .venv/runnable
INSTALLED := .venv/installed
# Stubs run on any protobuf that is no older than their generator, so this is the oldest that pyproject.toml allows.
PROTOC := PYTHONPATH=build/protoc $(BIN)/python -m grpc_tools.protoc -Ibyzwire/proto=proto byzwire/proto/byzwire.proto

.PHONY: install demo test drill lint proto settings test-slow test-pretrained test-gpu test-lowest test-flower bench wheels docker-demo test-docker

install: $(INSTALLED)

define install
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.$(1)'
endef

$(INSTALLED): pyproject.toml constraints.txt
	$(call install,[dev])
	touch $@ $(RUNNABLE)

# Without the development tools and PyTorch, which the demo does not need.
$(RUNNABLE): pyproject.toml constraints.txt
	$(call install,)
	touch $@

demo: $(RUNNABLE)
	$(BIN)/byzwire run

# The tests start hundreds of processes, which are quicker with bytecode even where Python is told to write none.
test: install
	$(BIN)/python -m compileall -q byzwire common proto server worker
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow'

test-slow: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

test-pretrained: install
	$(BIN)/pytest -q --timeout 900 tests/pretrained

test-gpu: install
	$(BIN)/pytest -q --timeout 600 tests/gpu

test-lowest:
	.ci/check-lowest

# Flower pins older versions of several libraries, so it gets an environment of its own.
test-flower:
	test -x build/flower/bin/pip || $(PYTHON) -m venv build/flower
	build/flower/bin/pip install -q flwr==1.42.0 -e . hypothesis pytest pytest-timeout
	NUMBA_CACHE_DIR=$(CURDIR)/build/flower/kernels build/flower/bin/byzwire run
	NUMBA_CACHE_DIR=$(CURDIR)/build/flower/kernels build/flower/bin/pytest -q tests/flower

test-docker: wheels
	$(BIN)/pytest -q -s --timeout 900 tests/docker

# With these the image builds offline. They suit a base image with this machine's Python version.
wheels: install
	rm -f docker/wheels/*.whl
	$(BIN)/pip wheel -q -c constraints.txt -w docker/wheels '.$(EXTRAS)' setuptools
	rm docker/wheels/byzwire-*

docker-demo: install
	rm -rf build/docker-demo
	$(BIN)/python scripts/write_docker_demo.py build/docker-demo
	cp -r build/docker-demo/* docker/

settings: install
	$(BIN)/python scripts/write_settings_page.py >docs/settings.md

drill: install
	$(BIN)/pip install -q atheris
	$(BIN)/pytest -q -s --timeout 3600 tests/drills

lint: install build/stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p byzwire
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports
	for stub in build/stubs/byzwire/proto/*; do cmp $$stub proto/$${stub##*/} || exit 1; done

proto: build/stubs
	cp build/stubs/byzwire/proto/* proto/

build/protoc: | $(INSTALLED)
	$(BIN)/pip install -q --no-warn-conflicts --target $@ grpcio-tools==1.71.0

build/stubs: proto/byzwire.proto build/protoc
	rm -rf $@ && mkdir -p $@
	$(PROTOC) --python_out=$@ --pyi_out=$@

bench: install
	$(BIN)/pip install -q --no-deps byzfl==0.0.11
	for part in rules links methods tools long_links large_round; do $(BIN)/python benchmarks/$$part.py || exit 1; done
	for part in rounds scale; do $(BIN)/python benchmarks/$$part.py $(LIBSVM_DATA:%=%/phishing) || exit 1; done
