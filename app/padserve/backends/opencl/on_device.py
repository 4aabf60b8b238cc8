"""Runs plans on pyopencl arrays where they lie. Each call waits for its arrays' events, and adds its own to `out`'s."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from padserve.backends.base import Kernels
from padserve.backends.gpu.geometry import ORIGIN, batch_geometry
from padserve.backends.gpu.grids import Extent, make_grid
from padserve.backends.gpu.tables import fill_table, plans_that_run
from padserve.backends.opencl.faults import check_fits
from padserve.backends.opencl.launch import Launcher, Region, upload_table
from padserve.backends.opencl.letterboxes import Pictures, enqueue_letterbox
from padserve.backends.opencl.programs import Programs
from padserve.core.plan import BatchPlan, Plan
from padserve.core.resampling import LetterboxPlan

_programs_for = lru_cache(4)(Programs)


def pad(queue: cl.CommandQueue, kernels: Kernels, source: DeviceArray, out: DeviceArray) -> None:
    chain = kernels.on_device(_prepare, queue.context, queue.device, kernels.specialise)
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
    if chain:
        out.add_event(events[0])


def _prepare(plans: Sequence[Plan], context: cl.Context, device: cl.Device, specialise: bool) -> list[Launcher]:
    return [Launcher(_programs_for(context, device), plan, specialise) for plan in plans_that_run(plans)]


def pad_batch(queue: cl.CommandQueue, batch: BatchPlan, items: Sequence[DeviceArray], out: DeviceArray) -> None:
    """A launch reads one buffer, so it takes neighbours that share one, as tiles and the items of `offsets` do."""
    if not out.size:
        return
    programs, geometry, fill = _programs_for(queue.context, queue.device), batch_geometry(batch), fill_table(batch)
    ends = [item.offset + item.nbytes for item in items]
    bits = programs.offset_bits(geometry, max(*ends, out.offset + out.nbytes))
    plans, slot = geometry.plans(bits), geometry.output_bytes
    plans[:, ORIGIN] += np.array([item.offset for item in items], plans.dtype)
    events = list(out.events)
    for _, indices in groupby(range(len(items)), lambda index: id(items[index].base_data)):
        group = list(indices)
        first, stop = group[0], group[-1] + 1
        table = upload_table(queue.context, plans[first:stop], fill)
        grid = make_grid(bits, Extent(range(max(ends[first:stop]))), Extent(range(slot), out.offset + first * slot))
        buffers: Any = (items[first].base_data or table, out.base_data, table)
        events += {event for item in items[first:stop] for event in item.events}
        events = [programs.general(bits).launch(queue, buffers, *grid, len(group), events)]
    out.add_event(events[0])


def letterbox(
    queue: cl.CommandQueue,
    plans: Sequence[LetterboxPlan],
    pictures: Sequence[Sequence[DeviceArray]],
    is_stack: bool,
    out: DeviceArray,
) -> None:
    """A stack takes one launch, as do all the regions of a picture."""
    programs, out_offset, events = _programs_for(queue.context, queue.device), out.offset, list(out.events)
    for plan, arrays in zip(plans, pictures, strict=True):
        strides = tuple([tuple(array.strides) for array in arrays])
        source = Pictures([array.base_data for array in arrays], [array.offset for array in arrays], strides)
        if is_stack:
            source = source._replace(strides=(strides[0][1:],), length=len(arrays[0]), step=strides[0][0])
        events += [event for array in arrays for event in array.events]
        events = [enqueue_letterbox(programs, queue, plan, source, out.base_data, out_offset, events)]
        out_offset += source.length * plan.output_bytes
    out.add_event(events[0])


def _region(array: DeviceArray) -> Region:
    if not array.size:
        return Region(None, Extent(range(0)))
    memory: Any = array.base_data
    return Region(memory, Extent(range(array.nbytes), array.offset), host_address(memory))


def host_address(memory: Any) -> int:
    """The address of shared virtual memory, or of a buffer made over host memory. Otherwise 0."""
    if not isinstance(memory, cl.MemoryObjectHolder):
        return int(memory.svm_ptr)
    if memory.flags & cl.mem_flags.USE_HOST_PTR:
        return int(memory.get_host_array((1,), np.dtype(np.uint8)).ctypes.data)
    return 0
