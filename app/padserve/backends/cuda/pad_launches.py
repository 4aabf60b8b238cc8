"""Pads between addresses on a device: a chain of plans, or a batch in one launch."""

import math
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from padserve.backends.cuda.driver import Device
from padserve.backends.cuda.streams import LARGEST_ARGUMENT, Stream, argument, build, device_at, stage
from padserve.backends.gpu.geometry import NARROW_LIMIT, Geometry, batch_geometry, geometry_of, table_of
from padserve.backends.gpu.grids import Extent, Grid, grids_for, least_step, make_grid, repeats_for
from padserve.backends.gpu.tables import fill_table, plans_that_run
from padserve.core.dtypes import Array
from padserve.core.plan import MODES, BatchPlan, Plan

CudaKernel = Callable[[Stream, int, int], None]
"""`kernel(stream, source, out)` enqueues the work. Both are the addresses of C-contiguous tensors that lie apart."""

_FILES = ("cuda/opencl.cuh", "opencl/locate.cl", "opencl/pad.cl", "cuda/pad.cu")
_SOURCE, _OUT, _STAGED_FILL = 1, 2, 3
"""Where the pointers of pad.cu's `Launch` lie among an argument's words."""
_POINTER_BYTES, _FILL_BYTES = 32, 160
_LARGEST_HEAD = 1024
"""A bound on the bytes of `Launch` ahead of its items."""
_USUAL_ITEMS = 256
"""Batches up to this size have a build of their own, since the driver copies all of an argument, used or not."""


def prepare(plans: Sequence[Plan]) -> CudaKernel:
    chain = [_Pad(plan) for plan in plans_that_run(plans)]

    def run(stream: Stream, source: int, out: int) -> None:
        owners: list[object] = []  # Of the memory that a pad reads and writes.
        for pad in chain:
            owner, target = (None, out) if pad is chain[-1] else stream.allocate(stream.device, pad.output_bytes)
            owners = [*owners[-1:], owner]
            pad.run(stream, source, target)
            source = target

    return chain[0].run if len(chain) == 1 else run


def pad_batch(stream: Stream, batch: BatchPlan, addresses: Array, out: int) -> None:
    """The items lie at `addresses`. The output must not be empty."""
    device, geometry = device_at(stream.device), batch_geometry(batch)
    layout, slot = _Layout(geometry, fill_table(batch)), geometry.output_bytes
    pointers = [addresses] if layout.bits == 64 else [addresses & 0xFFFFFFFF, addresses >> 32]
    items = table_of(pointers + geometry.window_fields(), len(addresses), layout.bits)
    item_bytes = items[0].nbytes
    most = (LARGEST_ARGUMENT - _LARGEST_HEAD) // item_bytes
    if len(items) <= _USUAL_ITEMS < most:
        most = _USUAL_ITEMS
    kernel = layout.kernel(device, math.gcd(geometry.unit, out, int(np.bitwise_or.reduce(addresses))), most)
    grid = make_grid(layout.bits, Extent(range(0)), Extent(range(slot)))
    _owner, fill = stage(stream, layout.fill) if layout.is_staged else (None, 0)
    for first in range(0, len(items), most):
        group = items[first : first + most]
        words = layout.argument(grid, group.tobytes(), _LARGEST_HEAD + most * item_bytes)
        words[_OUT], words[_STAGED_FILL] = out + first * slot, fill
        device.launch(kernel, stream.handle, grid.work_items, len(group), words)


class _Layout:
    """A geometry as pad.cu takes it. A build knows the mode, the rank and the unit, but no length."""

    def __init__(self, geometry: Geometry, fill: bytes) -> None:
        self.geometry, self.bits = geometry, 32 if geometry.largest_offset < NARROW_LIMIT else 64
        self.fill, self.is_staged = fill, len(fill) > _FILL_BYTES
        fields: list[Any] = geometry.fields(self.bits)
        self._plan = self.pack([0 if type(field) is np.ndarray else field for field in fields])

    def pack(self, fields: Sequence[int]) -> bytes:
        return array("I" if self.bits == 32 else "Q", fields).tobytes()

    def kernel(self, device: Device, unit: int, items: int) -> Any:
        mode, rank, wide = MODES.index(self.geometry.mode), len(self.geometry.levels), int(self.bits == 64)
        return build(device, *_FILES, MODE=mode, RANK=rank, UNIT=unit, WIDE=wide, ITEMS=items, STAGED=+self.is_staged)

    def argument(self, grid: Grid, items: bytes, size: int = 0) -> "array[int]":
        """With its pointers left at 0."""
        fill = self.fill[:_FILL_BYTES].ljust(_FILL_BYTES)
        return argument(bytes(_POINTER_BYTES), fill, grid.argument, self._plan, items, bytes(8), size=size)


class _Pad:
    """One plan, whose output is not empty."""

    def __init__(self, plan: Plan) -> None:
        self.output_bytes = plan.output_bytes
        self._layout = _Layout(geometry_of(plan), fill_table(plan))
        self._launches: dict[tuple[int, int], tuple[Device, Any, list[tuple[int, array[int]]]]] = {}

    def run(self, stream: Stream, source: int, out: int) -> None:
        key = stream.device, (source | out) % 4
        device, kernel, launches = self._launches.get(key) or self._prepare(*key)
        _owner, fill = stage(stream, self._layout.fill) if self._layout.is_staged else (None, 0)
        for work_items, template in launches:
            words = template[:]
            words[_SOURCE], words[_OUT], words[_STAGED_FILL] = source, out, fill
            device.launch(kernel, stream.handle, work_items, 1, words)

    def _prepare(self, index: int, skew: int) -> tuple[Device, Any, list[tuple[int, "array[int]"]]]:
        device, layout, geometry = device_at(index), self._layout, self._layout.geometry
        unit, item = math.gcd(geometry.unit, skew), bytes(8) + layout.pack(geometry.window_fields())
        source, out = Extent(range(geometry.input_bytes)), Extent(range(geometry.output_bytes))
        grids = grids_for(geometry, layout.bits, source, out, repeats_for(unit), least_step(device.processors))
        launches = [(grid.work_items, layout.argument(grid, item)) for grid in grids]
        self._launches[index, skew] = prepared = device, layout.kernel(device, unit, 1), launches
        return prepared
