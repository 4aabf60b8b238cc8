"""The two ways in which host memory passes through a device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyopencl as cl

from padserve.backends.opencl.jobs import Placement
from padserve.backends.opencl.lanes import Lane, LanePool
from padserve.backends.opencl.launch import Launch, Launcher, Region
from padserve.backends.opencl.slabs import Slab, cut_slabs
from padserve.core.dtypes import Array

Transfer = Callable[[Array, Array], None]
"""`transfer(source, out)` runs a chain of plans between flat arrays of bytes."""

# A tensor of middling size is cut smaller than it need be, so that several threads copy it.
_WANTED_SLABS = 8
_LEAST_SLAB_BYTES = 2 << 20


class _StagedSlab(NamedTuple):
    source: range
    out: range
    stages: list[list[Launch]]


class StagedTransfer:
    """For a device with memory of its own: each slab goes up and down through a lane's pinned buffer."""

    def __init__(self, chain: Sequence[Launcher], lanes: LanePool) -> None:
        geometries = [launcher.geometry for launcher in chain]
        share = max(geometries[0].input_bytes, geometries[-1].output_bytes) // _WANTED_SLABS
        self._lanes = lanes
        # Worked out once, because lanes take turns for the interpreter.
        self._slabs = [
            _StagedSlab(slab[0], slab[-1], _launches(chain, slab))
            for slab in cut_slabs(geometries, min(max(share, _LEAST_SLAB_BYTES), lanes.capacity))
        ]

    def __call__(self, source: Array, out: Array) -> None:
        self._lanes.spread(partial(self._run_slab, source, out), self._slabs)

    @staticmethod
    def _run_slab(source: Array, out: Array, lane: Lane, slab: _StagedSlab) -> None:
        lane.pinned()[: len(slab.source)] = _part(source, slab.source)
        lane.upload(len(slab.source))
        for stage, launches in enumerate(slab.stages):
            for program, table, job in launches:
                program.enqueue(lane.queue, (lane.scratch(stage), lane.scratch(stage + 1), table), job)
        lane.download(len(slab.stages), _part(out, slab.out))


class MappedTransfer:
    """For a device that shares the host's memory: the kernel works on the caller's bytes."""

    def __init__(self, chain: Sequence[Launcher], lanes: LanePool, largest_buffer: int) -> None:
        self._chain, self._lanes = chain, lanes
        capacity = largest_buffer if len(chain) == 1 else lanes.capacity
        self._slabs = cut_slabs([launcher.geometry for launcher in chain], capacity)

    def __call__(self, source: Array, out: Array) -> None:
        # In turn: the inputs of slabs may overlap, which buffers over host memory must not.
        with self._lanes.lane() as lane:
            for slab in self._slabs:
                self._run_slab(source, out, lane, slab)

    def _run_slab(self, source: Array, out: Array, lane: Lane, slab: Slab) -> None:
        regions = [
            _in_place(lane, source, slab[0], cl.mem_flags.READ_ONLY),
            *(Region(lane.scratch(stage), Placement(span)) for stage, span in enumerate(slab[1:-1])),
            _in_place(lane, out, slab[-1], cl.mem_flags.WRITE_ONLY),
        ]
        for launcher, read, written in zip(self._chain, regions, regions[1:], strict=False):
            if written.placement.span:
                launcher.enqueue(lane.queue, read, written)
        # Only a map promises that the host sees what the kernel wrote.
        assert regions[-1].buffer is not None
        mapping: Any = lane.map(regions[-1].buffer, cl.map_flags.READ).base
        mapping.release(lane.queue).wait()


def _launches(chain: Sequence[Launcher], slab: Slab) -> list[list[Launch]]:
    return [
        launcher.general_launches(Placement(read), Placement(written)) if written else []
        for launcher, read, written in zip(chain, slab, slab[1:], strict=False)
    ]


def _in_place(lane: Lane, memory: Array, span: range, access: int) -> Region:
    if not span:
        return Region(None, Placement(span))
    part = _part(memory, span)
    buffer = cl.Buffer(lane.queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=part)
    return Region(buffer, Placement(span), part.ctypes.data)


def _part(memory: Array, span: range) -> Array:
    return memory[span.start : span.stop]
