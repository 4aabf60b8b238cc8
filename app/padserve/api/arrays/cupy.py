"""CuPy arrays: on their own device and CuPy's current stream there, with memory from CuPy's allocator."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from padserve.api.arrays.base import Arrays
from padserve.api.arrays.cuda import CudaAdapter, load_cuda
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array


class CupyAdapter(CudaAdapter):
    array_type = cupy.ndarray
    noun = "a CuPy array"

    def deliver(self, target: Any, out: Any) -> Any:
        if out is None:
            return target
        with out.device:
            return super().deliver(target, out)

    def ones(self, like: Any, block: Descriptor) -> Any:
        with like.device:
            return cupy.ones(block.shape, block.element.numpy)

    def from_host(self, array: Array, like: Any) -> Any:
        with like.device:
            return cupy.asarray(array)

    def allocate(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        with like.device:
            return cupy.empty(shape, dtype)

    def overlaps(self, sources: Arrays, out: Any) -> bool:
        return any(cupy.may_share_memory(source, out) for source in sources)

    def stream(self, array: Any) -> Any:
        device = array.device.id
        return load_cuda().Stream(device, cupy.cuda.get_current_stream(device).ptr, _allocate_bytes)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def strides(self, pixels: Any) -> tuple[int, ...]:
        return tuple(pixels.strides)

    def in_c_order(self, arrays: Arrays) -> tuple[Arrays, Array]:
        dense = tuple([array if array.flags.c_contiguous else _copy(array) for array in arrays])
        return dense, np.array([array.data.ptr for array in dense], np.int64)


def _copy(array: Any) -> Any:
    with array.device:
        return array.copy(order="C")


def _allocate_bytes(device: int, size: int) -> tuple[object, int]:
    with cupy.cuda.Device(device):
        memory = cupy.cuda.alloc(size)
    return memory, memory.ptr


CUPY = CupyAdapter()
