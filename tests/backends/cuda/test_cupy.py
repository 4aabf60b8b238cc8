"""CuPy arrays in `padserve.pad`, where there is a GPU."""

import numpy as np
import pytest

import padserve
from padserve.core.plan import MODES

cupy = pytest.importorskip("cupy", reason="needs CuPy and a CUDA device")
HOST = np.arange(3 * 5 * 7, dtype=np.float32).reshape(3, 5, 7)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("backend", [None, "cuda"])
def test_an_array_stays_on_its_device(mode, backend):
    for view in (lambda x: x, lambda x: x.T, lambda x: x[1:, ::-2]):
        with cupy.cuda.Stream(non_blocking=True):
            result = padserve.pad(view(cupy.asarray(HOST)), [[0, 1], [2, 9], [3, 0]], mode=mode, backend=backend)
            assert isinstance(result, cupy.ndarray)
            np.testing.assert_array_equal(result.get(), np.pad(view(HOST), [[0, 1], [2, 9], [3, 0]], mode), strict=True)


def test_a_configured_graph_of_two_passes():
    layers = [padserve.PadLayer(2, mode="reflect"), padserve.PadLayer(1, pad_value=7)]
    run = padserve.Graph(layers).configure(HOST.shape, "float32")
    np.testing.assert_array_equal(run(cupy.asarray(HOST)).get(), run(HOST), strict=True)


def test_out_may_be_strided_or_hold_the_input():
    expected = np.pad(HOST, 1)
    for out in (cupy.ones((5, 7, 9), "f"), cupy.ones((9, 7, 5), "f").T):
        assert padserve.pad(cupy.asarray(HOST), 1, out=out) is out
        np.testing.assert_array_equal(out.get(), expected)
    line = cupy.arange(100_000)
    padserve.pad(line[:60_000], [[40_000, 0]], out=line)
    np.testing.assert_array_equal(line.get(), np.pad(np.arange(60_000), (40_000, 0)))


def test_refusals():
    for keywords, message in (
        ({"backend": "cpu"}, "needs backend cuda"),
        ({"out": np.pad(HOST, 1)}, "CuPy array"),
        ({"out": cupy.ones(3)}, "must be float32 of shape"),
        ({"dtype": "int8"}, "must be int8"),
    ):
        with pytest.raises(padserve.InvalidRequest, match=message):
            padserve.pad(cupy.asarray(HOST), 1, **keywords)
