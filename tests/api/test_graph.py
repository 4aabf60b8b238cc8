import subprocess
import sys
import tracemalloc
from itertools import product

import numpy as np
import pytest

import padserve
from padserve import Graph, InvalidRequest, PadLayer
from padserve.core.dtypes import DTYPES
from padserve.core.plan import opaque_dtype
from tests.kernels.cases import restride

IMAGE = np.arange(900, dtype=np.uint8).reshape(30, 30)


def test_configured_once_and_run_many_times(backend):
    graph = Graph([PadLayer(paddings=1, pad_value=7), PadLayer(fit={"multiple": [8, 5]})])
    run = graph.configure(shape=(30, 30), dtype="uint8", backend=backend)
    assert (run.output.shape, run.output.dtype, run.backend) == ((32, 35), "uint8", backend)
    assert run.paddings == [[1, 1], [1, 4]]
    out = np.full(run.output.shape, 99, run.output.dtype)
    for image in (IMAGE, IMAGE.T):
        expected = np.pad(np.pad(image, 1, constant_values=7), [(0, 0), (0, 3)])
        np.testing.assert_array_equal(run(image), expected, strict=True)
        assert run(image, out=out) is out
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("name", DTYPES)
def test_every_bit_survives(name, backend):
    dtype = DTYPES[name].numpy
    bits = np.frombuffer(np.random.default_rng(0).bytes(600 * dtype.itemsize), opaque_dtype(dtype.itemsize)).reshape(
        20, 30
    )
    result = padserve.pad(bits.view(dtype), 3, mode="symmetric", backend=backend)
    assert result.dtype == dtype
    assert result.tobytes() == np.pad(bits, 3, "symmetric").tobytes()


@pytest.mark.parametrize("choice", range(6))
def test_strided_inputs(choice, backend):
    for dtype, pairs in product(("u1", "u2", "u4", "u8"), ([(2, 2)] * 3, [(1, 0), (0, 2), (0, 0)])):
        source = restride(np.random.default_rng(0).integers(0, 256, (4, 700, 3), dtype), choice)
        result = padserve.pad(source, pairs, mode="wrap", backend=backend)
        np.testing.assert_array_equal(result, np.pad(source, pairs, "wrap"))


def test_broadcast_and_big_endian_inputs():
    for source in (
        np.broadcast_to(np.arange(5), (40, 5)),
        np.broadcast_to(np.arange(5), (40, 5)).T,
        np.arange(6, dtype=">i4"),
    ):
        np.testing.assert_array_equal(padserve.pad(source, 1, pad_value=258), np.pad(source, 1, constant_values=258))


def test_out_may_be_strided_or_overlap_the_input():
    out = np.empty((32, 64), np.uint8)[:, ::2]
    np.testing.assert_array_equal(padserve.pad(IMAGE, 1, out=out), np.pad(IMAGE, 1))
    memory = np.arange(1024, dtype=np.int32)
    expected = np.pad(memory[:900].reshape(30, 30), 1)
    padserve.pad(memory[:900].reshape(30, 30), 1, out=memory.reshape(32, 32))
    np.testing.assert_array_equal(memory.reshape(32, 32), expected)


@pytest.mark.parametrize(
    ("tensor", "out", "field"),
    [
        (IMAGE[1:], None, "tensor"),
        (IMAGE.view(np.int8), None, "tensor"),
        (IMAGE, np.empty((32, 33), np.uint8), "out"),
        (IMAGE, np.empty((32, 32), np.int8), "out"),
        (IMAGE, np.frombuffer(bytes(1024), np.uint8).reshape(32, 32), "out"),
        (IMAGE, [[0] * 32] * 32, "out"),
    ],
)
def test_a_run_refuses_what_was_not_configured(tensor, out, field):
    with pytest.raises(InvalidRequest) as caught:
        Graph([PadLayer(1)]).configure((30, 30), np.uint8)(tensor, out=out)
    assert caught.value.field == field


@pytest.mark.parametrize("tensor", [[[1, 2], [3]], ["a"], np.zeros(2, "M8[s]"), np.zeros([1] * 9), None])
def test_what_is_no_tensor(tensor):
    with pytest.raises(InvalidRequest):
        padserve.pad(tensor, 1)


def test_remembered_calls_tell_equal_values_apart():
    assert [np.signbit(padserve.pad([1.0], 1, pad_value=value)[0]) for value in (0.0, -0.0)] == [False, True]
    assert padserve.pad([1], 1).tolist() == [0, 1, 0]
    with pytest.raises(InvalidRequest):
        padserve.pad([1], True)
    amounts = np.array([[1, 0]])
    padserve.pad([1], amounts)
    amounts[0, 1] = 2
    assert padserve.pad([1], amounts, pad_value=np.int8(4)).tolist() == [4, 1, 4, 4]


def test_a_refusal_names_its_layer():
    with pytest.raises(InvalidRequest, match=r"layers\.1") as caught:
        Graph([PadLayer(1), PadLayer(1, pad_value=300)]).configure((2,), "uint8")
    assert caught.value.field == "layers.1.pad_value"
    with pytest.raises(InvalidRequest, match="mode"):
        PadLayer(paddings=1, mode="mirror")


def test_no_temporary_grows_with_the_tensor():
    source = np.ones((2000, 4000), np.uint8)[:, ::2]
    run = Graph([PadLayer(1), PadLayer(2)]).configure(source.shape, "uint8", backend="cpu")
    out = np.empty(run.output.shape, np.uint8)
    tracemalloc.start()
    run(source, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert out.sum() == source.size


def test_device_arrays_stay_on_their_device(opencl):
    import pyopencl
    import pyopencl.array

    from padserve.backends.opencl import find_devices

    context = pyopencl.Context(find_devices()[:1])
    queue = pyopencl.CommandQueue(context)
    result = padserve.pad(pyopencl.array.to_device(queue, IMAGE), 2, mode="edge", backend="opencl")
    assert result.context == queue.context
    np.testing.assert_array_equal(result.get(), np.pad(IMAGE, 2, "edge"))
    with pytest.raises(InvalidRequest, match="needs backend opencl"):
        padserve.pad(result, 2, backend="cpu")


def test_a_graph_names_what_runs_it():
    graph = padserve.Graph([padserve.PadLayer(1)])
    runs = [graph.configure([2], "int8", backend=name) for name in ("reference", "cuda")]
    assert [(run.backend, run.device) for run in runs] == [("reference", "numpy"), ("cuda", "cuda")]


def test_public_names_load_neither_the_server_nor_opencl():
    code = """
import sys, padserve
assert 'numpy' not in sys.modules
assert all(getattr(padserve, name) for name in padserve.__all__)
padserve.pad([1], 1)
assert not {'fastapi', 'pyopencl', 'onnx'} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
