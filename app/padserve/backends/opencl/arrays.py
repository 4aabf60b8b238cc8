"""Pads a `pyopencl.array.Array` where it lies: on the caller's context and queue."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from padserve.backends.gpu.grids import Extent
from padserve.backends.gpu.tables import plans_that_run
from padserve.backends.opencl.faults import guarded
from padserve.backends.opencl.launch import Launcher, Region
from padserve.backends.opencl.programs import Programs
from padserve.core.plan import Plan
from padserve.errors import InvalidRequest, TooLarge

DeviceKernel = Callable[[DeviceArray, DeviceArray | None], DeviceArray]
"""`kernel(source, out)` enqueues the work and returns the output, whose `events` say when it is written."""

_KEPT_CONTEXTS = 4


def prepare_on_device(plans: Sequence[Plan], output_shape: tuple[int, ...], specialise: bool = False) -> DeviceKernel:
    """With `specialise`, the first call on each context waits for a build for these very plans."""
    plans = plans_that_run(plans)

    @lru_cache(_KEPT_CONTEXTS)
    def chain_for(context: cl.Context, device: cl.Device) -> list[Launcher]:
        return [Launcher(programs_for(context, device), plan, specialise) for plan in plans]

    def run(source: DeviceArray, out: DeviceArray | None) -> DeviceArray:
        queue = queue_for(source, out)
        if out is None:
            check_fits(queue.device, plans[-1].output_bytes if plans else 0)
            out = DeviceArray(queue, output_shape, source.dtype, allocator=source.allocator)
        if plans:
            _enqueue(queue, chain_for(queue.context, queue.device), source, out)
        return out

    return lambda source, out: guarded(run, source, out)


@lru_cache(_KEPT_CONTEXTS)
def programs_for(context: cl.Context, device: cl.Device) -> Programs:
    return Programs(context, device)


def _enqueue(queue: cl.CommandQueue, chain: Sequence[Launcher], source: DeviceArray, out: DeviceArray) -> None:
    region, events = _region(source), [*source.events, *out.events]
    for launcher in chain:
        if launcher is chain[-1]:
            target = _region(out)
        else:
            size = launcher.geometry.output_bytes
            check_fits(queue.device, size)
            target = Region(cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size), Extent(range(size)))
        events = [launcher.enqueue(queue, region, target, events)]
        region = target
    out.add_event(events[0])


def _region(array: DeviceArray) -> Region:
    if not array.size:
        return Region(None, Extent(range(0)))
    memory: Any = array.base_data
    return Region(memory, Extent(range(array.nbytes), array.offset), _host_address(memory))


def queue_for(source: DeviceArray, out: DeviceArray | None, may_be_strided: bool = False) -> cl.CommandQueue:
    """Refuses what the kernel cannot take."""
    for name, array in (("the input", None if may_be_strided else source), ("out", out)):
        if array is not None and array.size and not array.flags.c_contiguous:
            raise InvalidRequest(f"on a device, {name} must be C-contiguous, but its strides are {array.strides}")
    if out is not None and out.context != source.context:
        raise InvalidRequest("out belongs to another OpenCL context than the input", "out")
    if out is not None and source.size and out.size and _overlap(source, out):
        raise InvalidRequest("out overlaps the input", "out")
    queue = source.queue or (None if out is None else out.queue)
    if queue is None:
        raise InvalidRequest("the input has no command queue: pass array.with_queue(queue)")
    return queue


def _overlap(first: DeviceArray, second: DeviceArray) -> bool:
    """The first may be strided."""
    (first_owner, first_start), (second_owner, second_start) = _place(first), _place(second)
    reaches = [(length - 1) * stride for length, stride in zip(first.shape, first.strides, strict=True)]
    low = first_start + sum(min(reach, 0) for reach in reaches)
    high = first_start + sum(max(reach, 0) for reach in reaches) + first.dtype.itemsize
    return bool(first_owner == second_owner and low < second_start + second.nbytes and second_start < high)


def _place(array: DeviceArray) -> tuple[int, int]:
    """The buffer that owns the array's memory, or 0 for the host's address space, and where in that it starts."""
    memory: Any = array.base_data
    if address := _host_address(memory):
        return 0, address + array.offset
    parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or memory
    return parent.int_ptr, memory.get_info(cl.mem_info.OFFSET) + array.offset


def _host_address(memory: Any) -> int:
    """Of shared virtual memory, or of a buffer made over host memory. Otherwise 0."""
    if not isinstance(memory, cl.MemoryObjectHolder):
        return int(memory.svm_ptr)
    if memory.flags & cl.mem_flags.USE_HOST_PTR:
        return int(memory.get_host_array((1,), np.dtype(np.uint8)).ctypes.data)
    return 0


def check_fits(device: cl.Device, size: int) -> None:
    if size > device.max_mem_alloc_size:
        raise TooLarge(
            f"an output of {size} bytes is past the {device.max_mem_alloc_size} bytes that {device.name.strip()} "
            "allows in one buffer"
        )
