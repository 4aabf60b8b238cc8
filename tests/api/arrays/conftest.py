"""Each kind of array, with the way there from NumPy and back."""

from types import SimpleNamespace

import numpy as np
import pytest

import padserve
from padserve.api import arrays
from padserve.api.arrays.cuda import CudaAdapter
from tests.backends.cuda.conftest import emulated, host  # noqa: F401
from tests.support.needs import need_module


class Numpy:
    calls, copies_strided = padserve, True

    def put(self, array):
        return np.array(array)

    def get(self, array):
        assert type(array) is np.ndarray
        return array


class OpenCL(Numpy):
    copies_strided = False

    def __init__(self, request):
        request.getfixturevalue("opencl")
        self._arrays = need_module("pyopencl.array")
        self.queue = request.getfixturevalue("opencl_queue")

    def put(self, array):
        return self._arrays.to_device(self.queue, np.array(array, order="C"))

    def get(self, array):
        assert array.queue == self.queue
        return array.get()


class Cupy(Numpy):
    def __init__(self):
        self._cupy = pytest.importorskip("cupy", reason="needs CuPy and a CUDA device")

    def put(self, array):
        return self._cupy.asarray(array)

    def get(self, array):
        assert isinstance(array, self._cupy.ndarray)
        return array.get()


class Torch(Numpy):
    def __init__(self, device):
        self._torch, self.calls, self._device = need_module("torch"), need_module("padserve.torch"), device
        if device == "cuda" and not self._torch.cuda.is_available():
            pytest.skip("needs a CUDA device")

    def put(self, array):
        return self._torch.from_numpy(np.array(array)).to(self._device)

    def get(self, tensor):
        assert tensor.device.type == self._device
        return tensor.cpu().numpy()


class EmulatedArray(np.ndarray):
    """Host memory that the emulated CUDA device takes for its own."""

    device = "the emulated one"


class EmulatedAdapter(CudaAdapter):
    """As little as a CUDA library must supply, so that what CuPy and PyTorch share runs without a GPU."""

    array_type, noun = EmulatedArray, "an emulated array"

    def __init__(self, stream):
        self._stream = stream

    def to_host(self, array):
        return np.asarray(array)

    def from_host(self, array, like):
        return array.view(EmulatedArray)

    def allocate(self, like, shape, dtype):
        return np.full(shape, 77).astype(dtype).view(EmulatedArray)

    def stream(self, array):
        return self._stream

    def address(self, array):
        return array.ctypes.data

    def strides(self, pixels):
        return pixels.strides

    def in_c_order(self, arrays):
        dense = tuple(np.array(array, order="C", copy=None) for array in arrays)
        return dense, np.array([array.ctypes.data for array in dense])


class Emulated(Numpy):
    def __init__(self, request):
        """It takes CuPy's place."""
        adapter = EmulatedAdapter(request.getfixturevalue("host").stream)
        monkeypatch = request.getfixturevalue("monkeypatch")
        monkeypatch.setattr(
            arrays, "is_from", lambda library, _, value: library == "cupy" and type(value) is EmulatedArray
        )
        monkeypatch.setattr(arrays, "_load", lambda _: SimpleNamespace(CUPY=adapter))

    def put(self, array):
        return np.array(array).view(EmulatedArray)

    def get(self, array):
        assert type(array) is EmulatedArray
        return np.asarray(array)


@pytest.fixture(scope="session")
def opencl_queue(opencl):
    cl = need_module("pyopencl")
    context = cl.Context(need_module("padserve.backends.opencl").find_devices()[:1])
    yield cl.CommandQueue(context)  # noqa: PT022  Intel's runtime refuses a queue whose context was dropped.


KINDS = {
    "numpy": lambda _: Numpy(),
    "pyopencl": OpenCL,
    "emulated": Emulated,
    "cupy": lambda _: Cupy(),
    "torch-cpu": lambda _: Torch("cpu"),
    "torch-cuda": lambda _: Torch("cuda"),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param](request)
