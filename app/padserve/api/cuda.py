"""The way to the CUDA backend, and CuPy's arrays on it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from padserve.api.arrays import check_matches, is_cupy
from padserve.core.descriptor import Descriptor
from padserve.errors import InvalidRequest
from padserve.loading import load


@cache
def load_cuda() -> Any:
    """The module `padserve.backends.cuda`. Raises `BackendUnavailable` where its extra is not installed."""
    return load("padserve.backends.cuda")


def pad_cupy(kernel: Callable[[Any, int, int], None], output: Descriptor, source: Any, out: Any) -> Any:
    """On the array's device and CuPy's current stream there, with memory from CuPy's allocator."""
    import cupy

    def allocate(device: int, size: int) -> tuple[object, int]:
        memory = cupy.cuda.alloc(size)
        return memory, memory.ptr

    if out is not None:
        if not is_cupy(out) or out.device != source.device:
            raise InvalidRequest("out must be a CuPy array on the tensor's device", "out")
        check_matches(out, output, "out")
    with source.device:
        source = source if source.flags.c_contiguous else source.copy(order="C")
        is_direct = out is not None and out.flags.c_contiguous and not cupy.may_share_memory(source, out)
        result = out if is_direct else cupy.empty(output.shape, source.dtype)
        stream = load_cuda().Stream(source.device.id, cupy.cuda.get_current_stream().ptr, allocate)
        kernel(stream, source.data.ptr, result.data.ptr)
        if out is None or is_direct:
            return result
        out[...] = result
        return out
