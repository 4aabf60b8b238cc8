"""The two ways in which host memory passes through a device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyopencl as cl

from padserve.backends.gpu.grids import Extent
from padserve.backends.opencl.lanes import Lane, Lanes
from padserve.backends.opencl.launch import Launcher, Region
from padserve.backends.opencl.slabs import Slab, cut_slabs
from padserve.core.dtypes import Array

Transfer = Callable[[Array, Array], None]
"""`transfer(source, out)` runs a chain of plans between flat arrays of bytes."""

# A tensor of middling size is cut smaller than it need be, so that copies and transfers overlap.
_WANTED_SLABS = 4
_LEAST_SLAB_BYTES = 8 << 20


class StagedTransfer:
    """For a device with memory of its own: each slab goes up and down through a lane's pinned buffer."""

    def __init__(self, chain: Sequence[Launcher], lanes: Lanes) -> None:
        self._chain, self._lanes = chain, lanes
        geometries = [launcher.geometry for launcher in chain]
        share = max(geometries[0].input_sizes[0], geometries[-1].output_bytes) // _WANTED_SLABS
        self._slabs = cut_slabs(geometries, min(max(share, _LEAST_SLAB_BYTES), lanes.capacity))

    def __call__(self, source: Array, out: Array) -> None:
        self._lanes.run(partial(self._start_slab, source, out), self._slabs)

    def _start_slab(self, source: Array, out: Array, lane: Lane, slab: Slab) -> None:
        lane.pin(_part(source, slab[0]))
        lane.start_upload(len(slab[0]))
        _enqueue_chain(lane, self._chain, _in_scratch(lane, slab))
        lane.start_download(len(self._chain), _part(out, slab[-1]))


class MappedTransfer:
    """For a device that shares the host's memory: the kernel works on the caller's bytes."""

    def __init__(self, chain: Sequence[Launcher], lanes: Lanes, largest_buffer: int) -> None:
        self._chain, self._lanes = chain, lanes
        # Even one plan is cut up, so that a long job can be told from a hung device, and can be stopped.
        self._slabs = cut_slabs([launcher.geometry for launcher in chain], lanes.capacity, largest_buffer)

    def __call__(self, source: Array, out: Array) -> None:
        self._lanes.run(partial(self._run_slab, source, out), self._slabs)

    def _run_slab(self, source: Array, out: Array, lane: Lane, slab: Slab) -> None:
        """Waits for the slab to finish, since two live buffers over the same host bytes are not allowed."""
        regions = [
            _in_place(lane, source, slab[0], cl.mem_flags.READ_ONLY),
            *_in_scratch(lane, slab[1:-1]),
            _in_place(lane, out, slab[-1], cl.mem_flags.WRITE_ONLY),
        ]
        _enqueue_chain(lane, self._chain, regions)
        # Only a map promises that the host sees what the kernel wrote.
        assert regions[-1].buffer is not None
        mapping: Any = lane.map(regions[-1].buffer, cl.map_flags.READ).base
        mapping.release(lane.queue).wait()


def _enqueue_chain(lane: Lane, chain: Sequence[Launcher], regions: Sequence[Region]) -> None:
    for launcher, read, written in zip(chain, regions, regions[1:], strict=False):
        if written.extent.span:
            launcher.enqueue(lane.queue, read, written)


def _in_scratch(lane: Lane, spans: Sequence[range]) -> list[Region]:
    return [Region(lane.scratch(stage), Extent(span)) for stage, span in enumerate(spans)]


def _in_place(lane: Lane, memory: Array, span: range, access: int) -> Region:
    if not span:
        return Region(None, Extent(span))
    part = _part(memory, span)
    buffer = cl.Buffer(lane.queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=part)
    return Region(buffer, Extent(span), part.ctypes.data)


def _part(memory: Array, span: range) -> Array:
    return memory[span.start : span.stop]
