"""Tensors that stay on the device."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.characterize
import pyopencl.tools
import pytest

import padserve
from padserve.errors import InvalidRequest, TooLarge
from tests.backends.opencl.cases import KINDS, prepare_on_device
from tests.support.plans import expected_output, make_plan, padded, random_input

PLAN = KINDS["short rows"]
SOURCE = random_input(PLAN)
EXPECTED = expected_output(PLAN, SOURCE)
pad = prepare_on_device([PLAN], PLAN.output_shape)


def view(queue, buffer, like, offset=0):
    return cl.array.Array(queue, like.shape, like.dtype, data=buffer, offset=offset)


def test_through_the_public_calls(queue):
    source = np.arange(24, dtype=np.float16).reshape(4, 6)
    x, y = cl.array.to_device(queue, source), cl.array.empty(queue, (8, 10), np.float16)
    assert np.array_equal(padserve.pad(x, 1, mode="wrap", backend="opencl").get(), np.pad(source, 1, "wrap"))
    graph = padserve.Graph([padserve.PadLayer(1, mode="reflect"), padserve.PadLayer(1, pad_value=7)])
    assert graph.configure(shape=(4, 6), dtype="float16", backend="opencl")(x, out=y) is y
    assert np.array_equal(y.get(), np.pad(np.pad(source, 1, "reflect"), 1, constant_values=7))


def test_allocates_on_the_callers_queue_and_from_its_pool(queue):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    source = cl.array.to_device(queue, SOURCE, allocator=pool)
    result = pad(source, None)
    assert (result.queue, pool.active_blocks) == (queue, 2)
    assert np.array_equal(result.get(), EXPECTED)


def test_shared_virtual_memory_and_buffers_in_turn(queue):
    if not pyopencl.characterize.has_coarse_grain_buffer_svm(queue.device):
        pytest.skip("the device has no shared virtual memory")
    shared = cl.tools.SVMAllocator(queue.context, queue=queue)
    for source_from, out_from in [(shared, shared), (None, None), (shared, None), (None, shared), (shared, shared)]:
        source = cl.array.to_device(queue, SOURCE.copy(), allocator=source_from)
        out = cl.array.to_device(queue, ~EXPECTED, allocator=out_from)
        assert np.array_equal(pad(source, out).get(), EXPECTED)
    with pytest.raises(InvalidRequest, match="out overlaps the input"):
        pad(view(queue, out.base_data, SOURCE, 8), out)


def test_a_buffer_over_host_memory_at_an_odd_address(queue):
    memory = np.frombuffer(b"0" + SOURCE.tobytes(), np.uint8)[1:]
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
    result = prepare_on_device([PLAN], PLAN.output_shape, True)(view(queue, buffer, SOURCE), None)
    assert np.array_equal(result.get(), EXPECTED)


@pytest.mark.parametrize("specialise", [False, True])
@pytest.mark.parametrize("offset", [0, 1, 4, 22])
def test_offsets_within_one_buffer(queue, offset, specialise):
    before = bytes(offset) + SOURCE.tobytes()
    memory = cl.array.to_device(queue, np.frombuffer(before + b"\x5a" * (EXPECTED.nbytes + 32), np.uint8))
    kernel = prepare_on_device([PLAN], PLAN.output_shape, specialise)
    kernel(view(queue, memory.data, SOURCE, offset), view(queue, memory.data, EXPECTED, len(before))).finish()
    assert memory.get().tobytes() == before + EXPECTED.tobytes() + b"\x5a" * 32


@pytest.mark.parametrize("gated", [0, 1], ids=["input", "out"])
def test_waits_for_the_arrays_events_without_blocking(queue, gated):
    arrays = cl.array.to_device(queue, SOURCE), cl.array.empty(queue, EXPECTED.shape, EXPECTED.dtype)
    pad(*arrays).finish()
    gate, other_queue = cl.UserEvent(queue.context), cl.CommandQueue(queue.context)
    late = random_input(PLAN, 1)
    try:
        arrays[gated].add_event(gate)
        result = pad(*arrays)
        queue.flush()
        assert result.events[-1].command_execution_status > cl.command_execution_status.RUNNING
        cl.enqueue_copy(other_queue, arrays[0].data, late)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert np.array_equal(result.get(other_queue), expected_output(PLAN, late))


@pytest.mark.parametrize(
    "plan",
    [
        make_plan(4, "constant", padded(0, 2, 1), padded(3)),
        make_plan(4, "edge", padded(0), padded(3, 1, 1)),
        make_plan(4, "constant"),
    ],
    ids=["empty input", "empty output", "rank 0"],
)
def test_degenerate_shapes(queue, plan):
    source = random_input(plan)
    result = prepare_on_device([plan], plan.output_shape)(cl.array.to_device(queue, source), None)
    assert np.array_equal(result.get(), expected_output(plan, source))


def test_refusals(queue):
    source = cl.array.to_device(queue, SOURCE)
    with pytest.raises(InvalidRequest, match="the input must be C-contiguous"):
        pad(cl.array.to_device(queue, np.asfortranarray(SOURCE)), None)
    with pytest.raises(InvalidRequest, match="out must be C-contiguous"):
        pad(source, cl.array.empty(queue, EXPECTED.shape, EXPECTED.dtype, order="F"))
    with pytest.raises(InvalidRequest, match="another OpenCL context"):
        pad(source, cl.array.empty(cl.Context([queue.device]), EXPECTED.shape, EXPECTED.dtype))
    with pytest.raises(InvalidRequest, match="no command queue"):
        pad(source.with_queue(None), None)


def test_refuses_an_out_that_overlaps(queue):
    whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 16384)
    source = view(queue, whole, SOURCE, 4096)
    for out in (
        view(queue, whole, EXPECTED, 4096 + SOURCE.nbytes - 4),
        view(queue, whole, EXPECTED, 4096 - EXPECTED.nbytes + 4),
        view(queue, whole.get_sub_region(4096, 8192), EXPECTED),
    ):
        with pytest.raises(InvalidRequest, match="out overlaps the input"):
            pad(source, out)


def test_an_output_past_the_devices_limit(queue):
    limit = queue.device.max_mem_alloc_size
    plan = make_plan(1, "constant", padded(1, limit))
    with pytest.raises(TooLarge, match=f"{limit + 1} bytes is past the {limit} bytes"):
        prepare_on_device([plan], plan.output_shape)(cl.array.empty(queue, (1,), np.uint8), None)
