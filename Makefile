# Everything runs in .venv, which the first target to need it makes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
NATIVE := pyproject.toml CMakeLists.txt constraints.txt $(wildcard kernels/*/*.* kernels/cpu/*/*.*)
export PYTHONPATH := $(CURDIR)
ARM64 := $(VENV)-arm64
ARM64_PIP := $(BIN)/uv pip install --quiet --compile-bytecode --python $(ARM64)/bin/python --constraint constraints.txt
ARM64_TESTS := tests/core tests/api tests/test_numpy.py $(patsubst %,tests/backends/test_%.py,arm64 cpu letterbox_kernels)

.PHONY: run test test-torch test-installs test-image test-firefox test-neon wheel-arm64 test-arm64
.PHONY: test-peers test-pipeline test-upstreams demo-gateway lint bench-cpu bench-numpy bench-unrepeated
.PHONY: bench-antialias bench-letterbox bench-camera bench-torch bench-http bench-gateway bench-proving bench-overload load clean
.PRECIOUS: $(VENV)/.group-%

run: $(VENV)/.built
	exec $(BIN)/padserve serve $(ARGS)

# More at a time would starve the tests that load a server.
test: $(VENV)/.group-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# `make test` runs these too once the group is installed, and skips them until then.
test-torch: $(VENV)/.group-test $(VENV)/.group-torch
	$(BIN)/pytest tests/pytorch tests/backends/cuda $(ARGS)

test-installs: $(VENV)/.group-test
	$(BIN)/pytest -m installs tests/test_installs.py $(ARGS)

test-image: $(VENV)/.group-test
	$(BIN)/pytest -m image tests/deploy/test_image.py

# It needs Debian's firefox-esr, which the newest Playwright cannot drive, so an older one goes first on the path.
test-firefox: $(VENV)/.group-test
	$(BIN)/python -m pip install --quiet --upgrade --target $(VENV)/firefox --group firefox
	PADSERVE_TEST_FIREFOX=1 PYTHONPATH=$(VENV)/firefox:$(CURDIR) $(BIN)/pytest tests/playground $(ARGS)

test-neon: $(VENV)/.group-test
	@$(BIN)/python -m tests.kernels.neon

# The build's own Python is emulated, so that the tags and the headers are Arm's. The compiler and CMake are the host's.
wheel-arm64: $(VENV)/.group-tools $(ARM64)/bin/python
	$(ARM64_PIP) --group build
	rm -rf build/arm64 dist/padserve-*aarch64.whl
	PATH="$(abspath $(BIN)):$$PATH" CC=aarch64-linux-gnu-gcc CFLAGS="-idirafter $(abspath $(ARM64))/root/usr/include" \
		$(ARM64)/bin/python -m build --wheel --no-isolation --outdir build/arm64
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/auditwheel repair --wheel-dir dist build/arm64/*.whl

# QEMU 7 itself aborts when a forked child starts a thread.
test-arm64: wheel-arm64
	$(ARM64_PIP) --reinstall-package padserve dist/padserve-*aarch64.whl hypothesis psutil pytest pytest-timeout pytest-xdist
	env -u PADSERVE_TEST_STRICT $(ARM64)/bin/python -m pytest --numprocesses 2 --timeout 1200 $(ARM64_TESTS) \
		--deselect tests/backends/test_cpu.py::test_threads_work_in_a_forked_child $(ARGS)

test-peers: $(VENV)/.group-test $(VENV)/.group-peers $(VENV)/.ultralytics $(VENV)/.timm
	$(BIN)/pytest -m peers tests/peers tests/playground --ignore tests/peers/test_processors.py
	PYTHONPATH=$(VENV)/timm:$(CURDIR) $(BIN)/pytest -m peers tests/peers/test_processors.py

# Its tokenizers is newer than the peers' transformers allows, so it has a venv of its own.
test-pipeline:
	$(MAKE) VENV=$(VENV)-pipeline $(VENV)-pipeline/.group-test $(VENV)-pipeline/.group-pipeline
	$(VENV)-pipeline/bin/pytest -m pipeline tests/examples

test-upstreams: $(VENV)/.group-test $(VENV)/.group-demo $(foreach server,triton transformers mlserver kserve,.venv-$(server)/.installed)
	$(BIN)/pytest -m upstreams tests/upstreams $(ARGS)

demo-gateway: $(VENV)/.group-demo .venv-triton/.installed
	$(BIN)/python examples/gateway/demo.py

# mypy reads torch's types.
lint: $(VENV)/.group-lint $(VENV)/.group-test $(VENV)/.group-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-cpu: $(VENV)/.group-peers
	$(BIN)/python benchmarks/cpu.py $(ARGS)

bench-numpy: $(VENV)/.built
	$(BIN)/python benchmarks/drop_in.py

bench-unrepeated: $(VENV)/.built
	$(BIN)/python benchmarks/unrepeated.py

bench-letterbox: $(VENV)/.group-peers
	$(BIN)/python benchmarks/letterbox.py

bench-antialias: $(VENV)/.group-peers
	$(BIN)/python benchmarks/antialias.py $(ARGS)

bench-camera: $(VENV)/.group-peers
	$(BIN)/python benchmarks/camera.py $(ARGS)

bench-torch: $(VENV)/.group-torch
	$(BIN)/python benchmarks/tensors.py

bench-http: $(VENV)/.built
	$(BIN)/python benchmarks/wire.py $(ARGS)

bench-gateway: $(VENV)/.built .venv-triton/.installed
	$(BIN)/python benchmarks/gateway.py $(ARGS)

bench-proving: $(VENV)/.group-torch .venv-triton/.installed
	$(BIN)/python benchmarks/proving.py $(ARGS)

bench-overload: $(VENV)/.built
	$(BIN)/python benchmarks/overload.py

load: $(VENV)/.group-load
	$(BIN)/python deploy/load/run.py $(ARGS)

clean:
	rm -rf $(VENV) $(VENV)-* build dist reports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"

$(ARM64)/bin/python:
	tools/arm64-venv.sh $(ARM64)

$(VENV)/.built: $(NATIVE) | $(BIN)/python
	$(PIP) --editable ".[onnx,grpc]"
	@touch $@

# The tests use only its geometry. Its dependencies would add torchvision, and an OpenCV that needs a display.
$(VENV)/.ultralytics: $(VENV)/.built
	$(PIP) --no-deps ultralytics
	@touch $@

# They lie apart, since other peers would use a torchvision whose compiled part may not suit this build of torch.
$(VENV)/.timm: $(VENV)/.built
	$(PIP) --no-deps --upgrade --target $(VENV)/timm timm torchvision
	@touch $@

$(VENV)/.group-%: $(VENV)/.built
	$(PIP) --group $*
	@touch $@

# A model server, apart from padserve and its constraints.
.venv-%/.installed:
	$(MAKE) VENV=$(@D) $(@D)/bin/python
	$(@D)/bin/python -m pip install --quiet --group $*
	@touch $@
