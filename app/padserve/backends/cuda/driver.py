"""The driver, called directly: NVIDIA's bindings for Python each serve one major version of CUDA."""

from array import array
from ctypes import CDLL, byref, c_char_p, c_int, c_void_p, cast
from functools import cache
from typing import Any

from padserve._native import cuda_launch
from padserve.backends.cuda.nvrtc import compile_source
from padserve.errors import BackendFailed, BackendUnavailable

ATTRIBUTES = {"COMPUTE_CAPABILITY_MAJOR": 75, "COMPUTE_CAPABILITY_MINOR": 76, "MULTIPROCESSOR_COUNT": 16}
_OLDEST_DRIVER, _OLDEST_ARCHITECTURE = 12010, 70
"""Older ones allow a kernel only 4 KB of arguments."""
_FOR_A_LAUNCH = ("cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel")


@cache
def library() -> CDLL:
    try:
        return CDLL("libcuda.so.1")
    except OSError as error:
        raise BackendUnavailable(f"backend cuda finds no driver: {error}", "backend") from error


class Device:
    """A GPU and its primary context, which is the one that PyTorch and CuPy use. Any thread may call it."""

    def __init__(self, index: int) -> None:
        driver = library()
        _check(driver.cuInit(0))
        version, device = _result(c_int(), driver.cuDriverGetVersion), _result(c_int(), driver.cuDeviceGet, index)
        major, minor, self.processors = (
            _result(c_int(), driver.cuDeviceGetAttribute, attribute, device) for attribute in ATTRIBUTES.values()
        )
        self._architecture = 10 * major + minor
        if version < _OLDEST_DRIVER or self._architecture < _OLDEST_ARCHITECTURE:
            raise BackendUnavailable(
                "backend cuda needs the driver of CUDA 12.1 and compute capability 7.0, or later ones, but this is "
                f"{version // 1000}.{version % 1000 // 10} and {major}.{minor}",
                "backend",
            )
        self._context = _result(c_void_p(), driver.cuDevicePrimaryCtxRetain, device)
        addresses = [cast(getattr(driver, name), c_void_p).value or 0 for name in _FOR_A_LAUNCH]
        self._for_a_launch = array("Q", [*addresses, self._context]).tobytes()

    def build(self, source: str) -> Any:
        """The source's kernel `run`. It is never unloaded, since a CUDA graph may hold it."""
        driver, code = library(), compile_source(source, self._architecture)
        _check(driver.cuCtxPushCurrent_v2(c_void_p(self._context)))
        try:
            module = _result(c_void_p(), driver.cuModuleLoadData, code)
            return _result(c_void_p(), driver.cuModuleGetFunction, c_void_p(module), b"run")
        finally:
            driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def launch(self, kernel: Any, stream: int, work_items: int, count: int, words: "array[int]") -> None:
        """The kernel's one argument is `words` from the second on. The first is room for the driver's pointer to it."""
        if status := cuda_launch(self._for_a_launch, kernel, stream, work_items, count, words):
            _check(status)


def _result(room: c_int | c_void_p, function: Any, *arguments: Any) -> int:
    """The driver returns a status, and writes a call's result to its first argument."""
    _check(function(byref(room), *arguments))
    return room.value or 0


def _check(status: int) -> None:
    if status:
        name = c_char_p()
        library().cuGetErrorName(status, byref(name))
        raise BackendFailed(f"CUDA failed: {name.value.decode() if name.value else status}")
