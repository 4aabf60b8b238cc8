"""pyopencl arrays: on their own context and queue, with memory from their own allocator.

pyopencl cannot copy a strided array, so whatever would need such a copy is refused.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from padserve.api.arrays.base import Adapter, Arrays
from padserve.api.keywords import BackendOptions
from padserve.backends.base import Kernels
from padserve.backends.opencl import on_device
from padserve.backends.opencl.faults import check_fits, guarded
from padserve.core.dtypes import Array
from padserve.core.plan import BatchPlan
from padserve.errors import InvalidRequest


class OpenCLAdapter(Adapter):
    array_type = DeviceArray
    noun = "a pyopencl array"

    def check_beside(self, array: Any, first: Any, field: str) -> None:
        self._check_kind(array, field)
        if array.context != first.context:
            raise InvalidRequest(
                f"{field} belongs to another OpenCL context than the first input, and a call cannot use different "
                "OpenCL contexts",
                field,
            )

    def deliver(self, target: Any, out: Any) -> Any:
        if out is None or out is target:
            return target
        _check_dense(out, "out")
        raise InvalidRequest("out overlaps the input", "out")

    def is_dense(self, out: Any) -> bool:
        return not out.size or bool(out.flags.c_contiguous)

    def concatenate(self, items: Arrays) -> Any:
        for item in items:
            _check_dense(item, "the input")
        return super().concatenate(items)

    def select(self, batch: Any, is_content: Array) -> NoReturn:
        raise InvalidRequest("pack takes no pyopencl array, since pyopencl cannot index by a mask", "batch")

    def permute(self, array: Any, order: list[int]) -> NoReturn:
        raise InvalidRequest("untile takes no pyopencl array, since pyopencl cannot copy a strided one", "tiles")

    def convert(self, array: Any, dtype: str) -> Any:
        """Converts on the host, since pyopencl cannot convert every dtype."""
        return array if array.dtype == dtype else self.from_host(array.get().astype(dtype), array)

    def from_host(self, array: Array, like: Any) -> Any:
        if not array.size:
            return self.allocate(like, array.shape, array.dtype)
        # Unlike a copy, a buffer that is made with its bytes does not wait for the queue.
        memory = guarded(cl.Buffer, like.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, 0, array)
        return DeviceArray(_queue_of(like), array.shape, array.dtype, allocator=like.allocator, data=memory)

    def allocate(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        queue = _queue_of(like)
        check_fits(queue.device, math.prod(shape) * dtype.itemsize)
        return guarded(lambda: DeviceArray(queue, tuple(shape), dtype, allocator=like.allocator))

    def overlaps(self, sources: Arrays, out: Any) -> bool:
        if not out.size:
            return False
        owner, start, end = _bounds(out)
        spans = [_bounds(source) for source in sources if source.size]
        return any(other == owner and low < end and start < high for other, low, high in spans)

    def run_pad(self, kernels: Kernels, source: Any, target: Any, options: BackendOptions) -> None:
        _check_dense(source, "the input")
        guarded(on_device.pad, _queue_for(options, source, target), kernels, source, target)

    def run_batch(self, plan: BatchPlan, items: Arrays, target: Any, options: BackendOptions) -> None:
        for item in items:
            _check_dense(item, "the input")
        slots = items * (len(target) // len(items))
        guarded(on_device.pad_batch, _queue_for(options, items[0], target), plan, slots, target)

    def run_letterbox(
        self, kernels: list[Kernels], pictures: Sequence[Arrays], is_stack: bool, target: Any, options: BackendOptions
    ) -> None:
        plans = [each.plans for each in kernels]
        guarded(on_device.letterbox, _queue_for(options, pictures[0][0], target), plans, pictures, is_stack, target)


def _check_dense(array: DeviceArray, name: str) -> None:
    if array.size and not array.flags.c_contiguous:
        raise InvalidRequest(f"on a device, {name} must be C-contiguous, but its strides are {array.strides}")


def _queue_for(options: BackendOptions, source: DeviceArray, target: DeviceArray) -> cl.CommandQueue:
    options.check_backend("opencl", "a pyopencl array")
    return source.queue or _queue_of(target)


def _queue_of(array: DeviceArray) -> cl.CommandQueue:
    if array.queue is None:
        raise InvalidRequest("the input has no command queue: pass array.with_queue(queue)")
    return array.queue


def _bounds(array: DeviceArray) -> tuple[int, int, int]:
    """The buffer that owns the array's memory, or 0 for the host's address space, and the bytes that it spans there."""
    memory: Any = array.base_data
    owner, start = 0, on_device.host_address(memory)
    if not start:
        parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or memory
        owner, start = parent.int_ptr, memory.get_info(cl.mem_info.OFFSET)
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    low = start + array.offset + sum(min(reach, 0) for reach in reaches)
    return owner, low, low + sum(map(abs, reaches)) + array.dtype.itemsize


OPENCL = OpenCLAdapter()
