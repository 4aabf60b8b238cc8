"""Tensors of more than 2^31 and 2^32 bytes, where there is a GPU with room for them."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

from padserve.backends.opencl import OpenCLBackend
from tests.backends.opencl.cases import prepare_on_device
from tests.support.plans import make_plan, padded


@pytest.mark.parametrize(("rows", "mode"), [(65_000, "constant"), (70_000, "reflect")], ids=["below 2^32", "above"])
def test_offsets(queue, rows, mode):
    if not queue.device.type & cl.device_type.GPU or queue.device.max_mem_alloc_size < 16 << 30:
        pytest.skip("needs a GPU that allows buffers of 16 GiB")
    plan = make_plan(1, mode, padded(rows, 2, 3), padded(65_521, 5, 4), fill=bytes(1))
    source = np.random.PCG64(0).random_raw(plan.input_bytes // 8).view(np.uint8).reshape(plan.input_shape)
    expected = np.pad(source, [(2, 3), (5, 4)], mode).reshape(-1)

    def check(actual):
        pieces = zip(np.array_split(actual.reshape(-1), 64), np.array_split(expected, 64), strict=True)
        assert all(np.array_equal(*pair) for pair in pieces)

    host_out = np.zeros_like(expected)
    OpenCLBackend(queue.device).prepare([plan])(source, host_out)
    check(host_out)
    x, y = cl.array.to_device(queue, source), cl.array.empty(queue, expected.shape, np.uint8)
    for specialise in (False, True):
        cl.enqueue_copy(queue, y.data, x.data, byte_count=x.nbytes)  # Spoils the last result.
        check(prepare_on_device([plan], plan.output_shape, specialise)(x, y).get(ary=host_out))
