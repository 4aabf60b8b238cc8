"""NVRTC 12 or 13: whichever PyTorch or CuPy has loaded or installed, since that is the one that suits the driver."""

from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, byref, c_char_p, c_size_t, c_void_p, create_string_buffer
from functools import cache

from padserve.errors import BackendFailed, BackendUnavailable
from padserve.loading import load

_LONGEST_LOG = 2000


@cache
def library() -> CDLL:
    try:
        return CDLL(load("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc").abs_path)
    except ImportError as error:
        advice = f"{error}; install the extra padserve[cuda]"
    except (RuntimeError, OSError) as error:
        advice = f"install nvidia-cuda-nvrtc for CUDA 13, or nvidia-cuda-nvrtc-cu12 for CUDA 12 ({error})"
    raise BackendUnavailable(f"backend cuda finds no NVRTC: {advice}", "backend")


def compile_source(source: str, architecture: int) -> bytes:
    """Machine code for a compute capability, such as 90. It needs no GPU and no driver."""
    # NVRTC 12.1 leaves its thread in the C locale, where Python then reads and writes every file as ASCII.
    with ThreadPoolExecutor(1) as apart:
        return apart.submit(_compile, source, architecture).result()


def _compile(source: str, architecture: int) -> bytes:
    nvrtc, program = library(), c_void_p()
    _check(nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"padserve.cu", 0, None, None))
    try:
        options = [b"--gpu-architecture=sm_%d" % architecture, b"--device-as-default-execution-space", b"-w"]
        if status := nvrtc.nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options)):
            log = _fetch(program, "ProgramLog")[:-1].decode(errors="replace").strip()
            reason = log[:_LONGEST_LOG] or f"status {status}"
            raise BackendFailed(f"the kernel does not compile for sm_{architecture}: {reason}")
        return _fetch(program, "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def _fetch(program: c_void_p, what: str) -> bytes:
    size = c_size_t()
    _check(getattr(library(), f"nvrtcGet{what}Size")(program, byref(size)))
    result = create_string_buffer(size.value)
    _check(getattr(library(), f"nvrtcGet{what}")(program, result))
    return result.raw


def _check(status: int) -> None:
    if status:
        raise BackendFailed(f"NVRTC failed with status {status}")
