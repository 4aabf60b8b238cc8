"""Pads between addresses on a device: a chain of plans, or a batch in one launch."""

from array import array
from collections.abc import Callable, Sequence
from functools import partial
from math import gcd
from typing import Any

import numpy as np

from padserve.backends.cuda.driver import Device
from padserve.backends.cuda.streams import LARGEST_ARGUMENT, Stream, build, device_at, stage
from padserve.backends.gpu.geometry import NARROW_LIMIT, Geometry, batch_geometry, geometry_of
from padserve.backends.gpu.grids import Extent, grids_for, least_step, repeats_for, work_items_for
from padserve.backends.gpu.tables import fill_table, plans_that_run
from padserve.core.dtypes import Array
from padserve.core.plan import BatchPlan, Plan

CudaKernel = Callable[[Stream, int, int], None]
"""`kernel(stream, source, out)` enqueues the work. Both are the addresses of C-contiguous tensors that lie apart."""

_FILES = ("cuda/opencl.cuh", "opencl/locate.cl", "opencl/pad.cl", "cuda/pad.cu")
_FILL_BYTES = 160
"""What pad.cu's `Launch` holds. A longer fill is staged in device memory."""
_LARGEST_HEAD = 1024
"""A bound on the bytes of `Launch` ahead of its items."""
_USUAL_ITEMS = 256
"""Batches up to this size have a build of their own, since the driver copies all of an argument, used or not."""
_WHOLE_OUTPUT = b""
"""In place of a grid: each work item writes one vector."""


def prepare(plans: Sequence[Plan]) -> CudaKernel:
    if len(plans) == 1:
        return partial(_pad, geometry_of(plans[0]), fill_table(plans[0]))
    chain = [(geometry_of(plan), fill_table(plan)) for plan in plans_that_run(plans)]

    def run(stream: Stream, source: int, out: int) -> None:
        owners: list[object] = []  # Of the memory that a pad reads and writes.
        for count, (geometry, fill) in enumerate(chain, 1):
            is_last = count == len(chain)
            owner, target = (None, out) if is_last else stream.allocate(stream.device, geometry.output_bytes)
            owners = [*owners[-1:], owner]
            _pad(geometry, fill, stream, source, target)
            source = target

    return run


def _pad(geometry: Geometry, fill: bytes, stream: Stream, source: int, out: int) -> None:
    size = geometry.output_bytes
    if not size:
        return
    device, unit = device_at(stream.device), gcd(geometry.unit, source | out)
    bits = 32 if geometry.largest_offset < NARROW_LIMIT else 64
    _owner, staged = stage(stream, fill) if len(fill) > _FILL_BYTES else (None, 0)
    kernel = _kernel(device, geometry, bits, unit, 1, staged)
    grids: Sequence[tuple[bytes, int]]
    if size <= (step := least_step(device.processors)):
        grids = [(_WHOLE_OUTPUT, work_items_for(size))]
    else:
        extents = Extent(range(geometry.input_sizes[0])), Extent(range(size))
        grids = grids_for(geometry, bits, *extents, repeats_for(unit), step)
    for grid, work_items in grids:
        argument = geometry.cuda_argument(bits, 1, source, 0, out, fill, staged, grid)
        device.launch(kernel, stream.handle, work_items, 1, array("Q", argument))


def pad_batch(stream: Stream, batch: BatchPlan, addresses: Array, out: int) -> None:
    """The items lie at `addresses`. The output must not be empty."""
    geometry, fill, device = batch_geometry(batch), fill_table(batch), device_at(stream.device)
    bits, slot = 32 if geometry.largest_offset < NARROW_LIMIT else 64, geometry.output_bytes
    unit = gcd(geometry.unit, out, int(np.bitwise_or.reduce(addresses)))
    item_bytes = 8 + (2 + 4 * geometry.rank) * bits // 8  # pad.cu's `Item`.
    most = (LARGEST_ARGUMENT - _LARGEST_HEAD) // item_bytes
    if len(addresses) <= _USUAL_ITEMS < most:
        most = _USUAL_ITEMS
    _owner, staged = stage(stream, fill) if len(fill) > _FILL_BYTES else (None, 0)
    kernel = _kernel(device, geometry, bits, unit, most, staged)
    for first in range(0, len(addresses), most):
        group = addresses[first : first + most]
        argument = geometry.cuda_argument(bits, most, group, first, out + first * slot, fill, staged, _WHOLE_OUTPUT)
        device.launch(kernel, stream.handle, work_items_for(slot), len(group), array("Q", argument))


def _kernel(device: Device, geometry: Geometry, bits: int, unit: int, items: int, staged: int) -> Any:
    """A build knows the mode, the rank and the unit, but no length."""
    mode, rank, wide = geometry.mode, geometry.rank, int(bits == 64)
    return build(device, *_FILES, MODE=mode, RANK=rank, UNIT=unit, WIDE=wide, ITEMS=items, STAGED=int(staged > 0))
