"""What only pyopencl arrays have: contexts, queues, events and offsets into a buffer."""

import time

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import padserve
from padserve.backends.opencl import programs
from tests.api.arrays.test_every_kind import GRID, SQUARE, check, refused

pytestmark = pytest.mark.parametrize("kind", ["pyopencl"], indirect=True)


def test_arrays_that_cannot_go_together(kind):
    x, context = kind.put(SQUARE), cl.Context([kind.queue.device])
    for items, message in (
        ([SQUARE, x], "tensors.1 is a pyopencl array"),
        ([x, cl.array.to_device(cl.CommandQueue(context), SQUARE)], "another OpenCL context"),
        ([kind.put(GRID.astype(">i2"))], "not supported"),
    ):
        with refused(message):
            padserve.collate(items)


def test_a_picture_that_runs_backwards_into_out(kind):
    rows = kind.put(SQUARE)
    with refused("out overlaps the input"):
        padserve.letterbox(rows[7::-1], [4, 16], out=rows[6:10])


def test_either_queue_will_do(kind):
    x, out = kind.put(GRID), kind.put(0 * GRID)
    padserve.pad(x, 0, out=out.with_queue(None))
    check(kind, out, GRID)
    check(kind, padserve.pad(x.with_queue(None), [[-1, 1], [0, 0]], out=out), np.pad(GRID[1:], [[0, 1], [0, 0]]))


@pytest.mark.parametrize(
    "call", [padserve.collate, lambda pictures, out: padserve.letterbox(pictures, [4, 16], out=out)]
)
@pytest.mark.parametrize("gated", range(4), ids=["first input", "one in the same buffer", "last input", "out"])
def test_a_batch_waits_for_every_array_without_blocking(kind, call, gated):
    shared, last, out = kind.put(SQUARE[:8]).data, kind.put(SQUARE[:4]), kind.put(np.zeros((3, 4, 16), np.uint8))
    inputs = [*(cl.array.Array(kind.queue, (4, 16), np.uint8, data=shared, offset=at) for at in (0, 64)), last]
    call(inputs, out=out)
    out.finish()
    gate, other_queue = cl.UserEvent(kind.queue.context), cl.CommandQueue(kind.queue.context)
    try:
        [*inputs, out][gated].add_event(gate)
        call(inputs, out=out)
        kind.queue.flush()
        time.sleep(0.05)  # Enough for a kernel that does not wait to end.
        assert out.events[-1] != gate
        assert out.events[-1].command_execution_status > cl.command_execution_status.RUNNING
        cl.enqueue_copy(other_queue, last.data, SQUARE[8:12])
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(out.get(other_queue), SQUARE[:12].reshape(3, 4, 16))


def test_a_batch_far_into_a_buffer_takes_offsets_of_64_bits(kind, monkeypatch):
    asked, general = [], programs.Programs.general
    monkeypatch.setattr(programs, "NARROW_LIMIT", 200)
    monkeypatch.setattr(programs.Programs, "general", lambda self, bits: asked.append(bits) or general(self, bits))
    rows, slots = kind.put(SQUARE), kind.put(0 * SQUARE)
    for row, slot in ((0, 0), (15, 1), (1, 15)):
        padserve.collate([rows[row]], out=slots[slot : slot + 1])
        check(kind, slots[slot], SQUARE[row])
    assert asked == [32, 64, 64]
