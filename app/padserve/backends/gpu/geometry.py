"""A plan or a batch in the form that the kernel reads, which kernels/cpu/python/geometry.c works out."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from padserve import _native
from padserve.core.plan import MODES, BatchPlan, Plan

VECTOR = 16
"""Bytes in one store."""
NARROW_LIMIT = (1 << 32) - (1 << 16)
"""Offsets below this take 32 bits. It leaves room for the last work-group, which reaches past the end."""
ORIGIN = 3
"""Where the origin lies in a row of `Geometry.plans`."""


class Level(NamedTuple):
    """An axis that is left after merging. The first five fields are those of `Axis` in locate.cl."""

    size: int
    shift: int
    kept: int
    period: int
    source_stride: int
    out_stride: int


class Geometry(_native.Geometry):
    """The kernel's form of a plan or a batch, with what the host needs to cut one plan's work into parts."""

    @cached_property
    def input_sizes(self) -> list[int]:
        """The size of each item's input, in bytes."""
        return self._items()[:, 0].tolist()  # type: ignore[no-any-return]

    @cached_property
    def key(self) -> bytes:
        """The same for geometries that the kernel cannot tell apart."""
        return self.plans(32 if self.largest_offset < NARROW_LIMIT else 64).tobytes()

    @cached_property
    def origin(self) -> int:
        return int(self._items()[0, 1])

    @cached_property
    def levels(self) -> list[Level]:
        """Outermost first, and at least one."""
        windows = self._items()[0, 2:].reshape(self.rank, -1).tolist()
        levels, out_stride = [], self.cell
        for size, (shift, kept, period, source_stride) in zip(self._sizes(), windows, strict=True):
            levels.append(Level(size, shift, kept, period, source_stride, out_stride))
            out_stride *= size
        return levels[::-1]


def geometry_of(plan: Plan) -> Geometry:
    width, mode, fill, axes, channel_axis, gaps = plan
    return Geometry(width, MODES.index(mode), fill, axes, channel_axis, gaps)


def batch_geometry(batch: BatchPlan) -> Geometry:
    width, mode, fill, axes, channel_axis = batch
    return Geometry(width, MODES.index(mode), fill, np.ascontiguousarray(axes), channel_axis)
