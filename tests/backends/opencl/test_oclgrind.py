"""The kernel on a simulated OpenCL 1.2 device that reports every stray, misaligned or racing access."""

import random
import subprocess
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array

import padserve
from padserve.backends.gpu import grids
from padserve.backends.opencl import OpenCLBackend, find_devices
from padserve.core.memory import as_bytes
from tests.backends.opencl.cases import KINDS, prepare_on_device
from tests.backends.opencl.test_letterboxes import check_batches, check_frames, check_on_device, on_device
from tests.support.letterboxes import draw_antialiased, draw_frames, draw_letterboxes, noise
from tests.support.needs import ROOT, need_program
from tests.support.plans import check_plan, draw_plan, expected_output, random_input


def simulate(call, tmp_path):
    """Runs a function of this module under Oclgrind, and returns the reports."""
    log = tmp_path / "reports"
    command = [need_program("oclgrind"), "--data-races", "--num-threads", "1", "--log", log]
    script = f"from tests.backends.opencl.test_oclgrind import *; {call}()"
    result = subprocess.run([*command, sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return log.read_text()


def test_no_reports(tmp_path):
    assert simulate("pad_rightly", tmp_path) == ""


def test_no_reports_from_letterboxes(tmp_path):
    assert simulate("letterbox_rightly", tmp_path) == ""


def test_a_short_buffer_is_reported(tmp_path):
    assert "Invalid read" in simulate("pad_from_a_short_buffer", tmp_path)


def simulated_queue():
    grids._LEAST_WORK_ITEMS = 0
    return cl.CommandQueue(cl.Context(find_devices("oclgrind")))


def pad_rightly():
    queue, generator = simulated_queue(), random.Random(0)
    drawn = [plan for _ in range(100) if (plan := draw_plan(generator.randint)).output_bytes < 3000]
    for index, plan in enumerate([*drawn, KINDS["long mirrored rows"]]):
        check_in_exact_buffers(queue, plan, index % 19, specialise=False)
    for plan in KINDS.values():
        check_in_exact_buffers(queue, plan, 4, specialise=True)
    staged = OpenCLBackend(queue.device, staged=True, slab_bytes=700)
    for plan in drawn[:20]:
        check_plan(staged, plan)
    values = np.arange(99, dtype=np.uint8).reshape(33, 3)
    there = cl.array.to_device(queue, values)
    for keywords in ({"offsets": [1, 1, 20, 33]}, {"offsets": [0, 9, 33], "mode": "reflect"}):
        assert np.array_equal(padserve.collate(there, **keywords).get(), padserve.collate(values, **keywords))


def check_in_exact_buffers(queue, plan, offset, specialise):
    """Both tensors end where their buffers do."""
    source = random_input(plan)
    expected = expected_output(plan, source)

    def on_device(array):
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffer = cl.Buffer(queue.context, flags, hostbuf=bytes(offset) + array.tobytes() or b"0")
        return cl.array.Array(queue, array.shape, array.dtype, data=buffer, offset=offset)

    out = prepare_on_device([plan], plan.output_shape, specialise)(
        on_device(source), on_device((~as_bytes(expected)).view(expected.dtype).reshape(expected.shape))
    )
    assert np.array_equal(out.get(), expected), plan


def letterbox_rightly():
    queue = simulated_queue()
    for pixels, fields in draw_letterboxes(24, longest=(2, 9, 24), seed=6):
        check_on_device(queue, pixels, on_device(queue, pixels), fields)
    check_frames(queue, draw_frames(24, longest=(2, 9, 24), seed=6))
    check_batches(queue)
    for pixels in (noise(11, 37), noise(11, 13, 3), noise(11, 9, 4)[::-1, :, 2::-1], noise(11, 9, 4)[..., 1:2]):
        check_on_device(queue, pixels, on_device(queue, pixels), {"size": 5, "interpolation": "lanczos"})
    check_frames(queue, draw_antialiased(6, seed=6, longest=(9, 14)))


def pad_from_a_short_buffer():
    queue, plan = simulated_queue(), KINDS["short rows"]
    short = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, plan.input_bytes - 1)
    source = cl.array.Array(queue, plan.input_shape, np.uint32, data=short)
    prepare_on_device([plan], plan.output_shape)(source, None).finish()
