"""The two ways in which a slab of host memory passes through the device."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from padserve.backends.opencl.jobs import Placement
from padserve.backends.opencl.lanes import Lane
from padserve.backends.opencl.launch import Launcher, Region
from padserve.backends.opencl.slabs import Slab
from padserve.core.dtypes import Array


def run_staged(chain: Sequence[Launcher], source: Array, out: Array, lane: Lane, slab: Slab) -> None:
    """For a device with memory of its own: through the lane's pinned buffer, up and down."""
    regions = [Region(lane.scratch(stage), Placement(span)) for stage, span in enumerate(slab)]
    upload = lane.pinned()[: len(slab[0])]
    upload[:] = _part(source, slab[0])
    transfer = start_upload(lane, upload)
    _enqueue_chain(lane, chain, regions)
    download(lane, len(chain), _part(out, slab[-1]))
    del transfer


def run_mapped(chain: Sequence[Launcher], source: Array, out: Array, lane: Lane, slab: Slab) -> None:
    """For a device that shares the host's memory: in place."""
    first = _in_place(lane, source, slab[0], cl.mem_flags.READ_ONLY)
    last = _in_place(lane, out, slab[-1], cl.mem_flags.WRITE_ONLY)
    between = [Region(lane.scratch(stage), Placement(span)) for stage, span in enumerate(slab[1:-1])]
    _enqueue_chain(lane, chain, [first, *between, last])
    # Only a map promises that the host sees what the kernel wrote.
    assert last.buffer is not None
    mapping: Any = lane.map(last.buffer, cl.map_flags.READ).base
    mapping.release(lane.queue).wait()


def start_upload(lane: Lane, pinned: Array) -> cl.Event | None:
    """Into the lane's first buffer. Keep the event until the queue is done: dropping it waits for the transfer."""
    return cl.enqueue_copy(lane.queue, lane.scratch(0), pinned, is_blocking=False) if pinned.size else None


def download(lane: Lane, stage: int, out: Array) -> None:
    pinned = lane.pinned()[: out.size]
    # A blocking read would hold up the other lanes on NVIDIA's driver.
    cl.enqueue_copy(lane.queue, pinned, lane.scratch(stage), is_blocking=False).wait()
    out[:] = pinned


def _enqueue_chain(lane: Lane, chain: Sequence[Launcher], regions: Sequence[Region]) -> None:
    for launcher, source, out in zip(chain, regions, regions[1:], strict=False):
        if out.placement.span:
            launcher.enqueue(lane.queue, source, out)


def _in_place(lane: Lane, memory: Array, span: range, access: int) -> Region:
    if not span:
        return Region(None, Placement(span))
    part = _part(memory, span)
    buffer = cl.Buffer(lane.queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=part)
    return Region(buffer, Placement(span), part.ctypes.data)


def _part(memory: Array, span: range) -> Array:
    return memory[span.start : span.stop]
