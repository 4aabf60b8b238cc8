"""Threads, batches, faults, and what the backend keeps hold of."""

import gc
import itertools
import random
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from padserve.backends.gpu.geometry import geometry_of
from padserve.backends.opencl import OpenCLBackend, programs
from padserve.core.plan import MODES, BatchPlan
from padserve.errors import BackendFailed, InvalidRequest, TooLarge
from tests.backends.opencl.cases import KINDS
from tests.support.plans import check_plan, draw_batch, expected_output, make_plan, padded, random_input

PLAN = KINDS["long mirrored rows"]


@pytest.fixture
def _no_collector():
    gc.disable()
    yield
    gc.enable()


def test_one_kernel_serves_many_threads(backend):
    kernel = backend.prepare([PLAN])

    def is_right(seed):
        source, out = random_input(PLAN, seed), np.empty(PLAN.output_shape, "u2")
        kernel(source, out)
        return np.array_equal(out, expected_output(PLAN, source))

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(is_right, range(24)))


def test_refuses_a_buffer_of_the_wrong_size(backend):
    with pytest.raises(InvalidRequest, match="but the plan needs"):
        backend.prepare([PLAN])(bytes(PLAN.input_bytes - 1), np.empty(PLAN.output_bytes, np.uint8))


def test_strided_input(backend):
    source = np.asfortranarray(random_input(PLAN))
    out = np.empty(PLAN.output_shape, "u2")
    backend.prepare([PLAN])(source, out)
    assert np.array_equal(out, expected_output(PLAN, source))


def test_random_batches(device):
    backend, between = OpenCLBackend(device), random.Random(0).randint
    for _ in range(300):
        batch = draw_batch(between)
        items = [random_input(plan, seed) for seed, plan in enumerate(batch.plans())]
        expected = np.stack([expected_output(*pair) for pair in zip(batch.plans(), items, strict=True)])
        out = np.full(expected.nbytes, 0x5A, np.uint8)
        backend.run_batch(batch, items, out)
        assert out.tobytes() == expected.tobytes(), batch


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("longest", [9, 200], ids=["items share slabs", "items span slabs"])
def test_batches(backend, mode, longest):
    lengths = np.random.default_rng(0).integers(mode != "constant", longest + 1, 50).tolist()
    plans = [make_plan(2, mode, padded(n, (longest - n) // 2, (longest - n + 1) // 2), padded(3)) for n in lengths]
    table = np.ascontiguousarray(np.array([plan.axes for plan in plans], np.int64).transpose(2, 0, 1))
    items = [random_input(plan, seed) for seed, plan in enumerate(plans)]
    out = np.full((len(plans), longest, 3), 0x5A5A, "u2")
    backend.run_batch(BatchPlan(2, mode, plans[0].fill, table), items, out)
    assert np.array_equal(out, np.stack(list(map(expected_output, plans, items))))


@pytest.mark.usefixtures("_no_collector")
def test_holds_no_buffer_after_a_call(backend):
    kernel = backend.prepare([PLAN])
    for _ in range(10):
        source, out = np.zeros(PLAN.input_bytes, np.uint8), np.zeros(PLAN.output_bytes, np.uint8)
        kernel(memoryview(source), memoryview(out))
        watched = weakref.ref(source), weakref.ref(out)
        del source, out
        assert [reference() for reference in watched] == [None, None]


@pytest.mark.usefixtures("_no_collector")
def test_a_driver_error_is_reported_holds_no_buffer_and_passes(backend, monkeypatch):
    kernel, launch = backend.prepare([PLAN]), cl.enqueue_nd_range_kernel
    source, out = np.zeros(PLAN.input_bytes, np.uint8), np.zeros(PLAN.output_bytes, np.uint8)
    kernel(source, out)
    launches = itertools.count(1)

    def fail_in_time(queue, pad, grid, group, *rest):
        """With downloads under way, if there are any. No device takes a work-group so large."""
        if next(launches) == (5 if backend._staged else 1):
            grid = group = (1 << 20, 1)
        return launch(queue, pad, grid, group, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_nd_range_kernel", fail_in_time)
        with pytest.raises(BackendFailed, match="clEnqueueNDRangeKernel failed: INVALID_WORK") as caught:
            kernel(memoryview(source), memoryview(out))
    watched = weakref.ref(source), weakref.ref(out)
    del source, out
    assert caught.value.__traceback__
    assert [reference() for reference in watched] == [None, None]
    check_plan(backend, PLAN)


def test_a_failed_build_gives_the_compilers_reason(device, monkeypatch):
    monkeypatch.setattr(programs, "kernel_source", lambda *_, **__: "#error out of order")
    kernel = OpenCLBackend(device).prepare([PLAN])  # Builds nothing yet.
    with pytest.raises(BackendFailed, match=r"does not compile.*out of order"):
        kernel(bytes(PLAN.input_bytes), np.empty(PLAN.output_bytes, np.uint8))


@pytest.mark.parametrize("staged", [False, True])
def test_no_host_temporary_grows_with_the_tensor(device, staged):
    chain = [
        make_plan(1, "edge", padded(4000), padded(4000, 1, 1)),
        make_plan(1, "wrap", padded(4000, 1), padded(4002)),
    ]
    source, out = random_input(chain[0]), np.empty(chain[1].output_shape, np.uint8)
    kernel = OpenCLBackend(device, staged, slab_bytes=1 << 20).prepare(chain)
    tracemalloc.start()
    kernel(source, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 10
    assert np.array_equal(out, expected_output(chain[1], expected_output(chain[0], source)))


def test_a_device_without_64_bit_integers_refuses_larger_offsets():
    small = SimpleNamespace(name="edge", type=cl.device_type.GPU, profile="EMBEDDED_PROFILE", extensions="")
    builds = programs.Programs(None, small)
    assert builds.offset_bits(geometry_of(make_plan(1, "constant", padded(4_000_000_000, 1)))) == 32
    with pytest.raises(TooLarge, match="offsets up to 5000000001, but edge has no 64-bit integers"):
        builds.offset_bits(geometry_of(make_plan(1, "constant", padded(5_000_000_000, 1))))


def test_a_frequent_shape_is_built_while_calls_go_on(queue, monkeypatch):
    may_finish, built = threading.Event(), object()
    monkeypatch.setattr(programs, "Program", lambda *_: may_finish.wait(60) and built)
    builds, geometry = programs.Programs(queue.context, queue.device, background=True), geometry_of(PLAN)
    assert [builds.specialised_if_ready(geometry) for _ in range(20)] == [None] * 20
    may_finish.set()
    builds._builder.shutdown()
    assert builds.specialised_if_ready(geometry) is built


@pytest.mark.usefixtures("device")
def test_the_interpreter_exits_during_a_background_build():
    script = """
import pyopencl as cl
from padserve.backends.gpu import geometry
from padserve.backends.opencl import find_devices, programs
from padserve.core.plan import Axis, Plan
device = find_devices()[0]
builds = programs.Programs(cl.Context([device]), device, background=True)
for length in sorted(list(range(10, 20)) * 10):
    builds.specialised_if_ready(geometry.geometry_of(Plan(1, "edge", b"0", (Axis(length, 0, length, 1, 30),))))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.usefixtures("_no_collector")
def test_a_backend_that_is_dropped_frees_its_pinned_buffers(device):
    backend = OpenCLBackend(device, staged=True, slab_bytes=1000)
    check_plan(backend, PLAN)
    pinned = [weakref.ref(lane.pinned()) for lane in backend._lanes._lanes]
    del backend
    assert [reference() for reference in pinned] == [None] * 3
