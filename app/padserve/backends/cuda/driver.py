"""NVRTC and the driver, through NVIDIA's own bindings."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from padserve.errors import BackendFailed, BackendUnavailable

_ADVICE = "install the extra padserve[cuda]"

try:
    from cuda.bindings import driver, nvrtc
except ImportError as error:
    raise BackendUnavailable(f"backend cuda is unavailable: {error}; {_ADVICE}", "backend") from error

_GROUP_SIZE = 128
_LONGEST_LOG = 2000


def compile_source(source: str, architecture: int) -> bytes:
    """Machine code for a compute capability, such as 90. It needs no GPU and no driver."""
    try:
        program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"padserve.cu", 0, [], []))
    except RuntimeError as error:
        raise BackendUnavailable(f"NVRTC does not load: {error}; {_ADVICE}", "backend") from error
    try:
        options = [b"--gpu-architecture=sm_%d" % architecture, b"--device-as-default-execution-space", b"-w"]
        if status := nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            reason = log[:-1].decode(errors="replace").strip()[:_LONGEST_LOG] or status.name
            raise BackendFailed(f"the kernel does not compile for sm_{architecture}: {reason}")
        code = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Device:
    """A GPU and its primary context, which is the one that PyTorch and CuPy use. Any thread may call it."""

    def __init__(self, index: int) -> None:
        _checked(driver.cuInit(0))
        device, names = _checked(driver.cuDeviceGet(index)), driver.CUdevice_attribute
        major, minor, self.processors = (
            _checked(driver.cuDeviceGetAttribute(getattr(names, f"CU_DEVICE_ATTRIBUTE_{name}"), device))
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        self._architecture = 10 * major + minor
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(device))
        self._context_id = int(self._context)

    def build(self, source: str) -> Any:
        """The source's kernel `run`. It is never unloaded, since a CUDA graph may hold it."""
        code = compile_source(source, self._architecture)
        with self._as_current():
            return _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(code)), b"run"))

    def launch(self, kernel: Any, stream: int, work_items: int, count: int, words: "array[int]") -> None:
        """The kernel's one argument is `words` from the second on. The first is room for the driver's pointer to it."""
        pointer = words.buffer_info()[0]
        words[0] = pointer + 8
        arguments = (kernel, -(-work_items // _GROUP_SIZE), count, 1, _GROUP_SIZE, 1, 1, 0, stream, pointer, 0)
        if int(driver.cuCtxGetCurrent()[1]) == self._context_id:
            _checked(driver.cuLaunchKernel(*arguments))
        else:
            with self._as_current():
                _checked(driver.cuLaunchKernel(*arguments))

    @contextmanager
    def _as_current(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()


def _checked(results: tuple[Any, ...]) -> Any:
    """The bindings return a status, and then the call's result if it has one."""
    if results[0]:
        raise BackendFailed(f"CUDA failed: {results[0].name}")
    return results[-1]
