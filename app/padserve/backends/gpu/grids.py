"""Shares a range of the output among launches, and each launch among work items."""

import math
import struct
from functools import lru_cache
from typing import NamedTuple

from padserve.backends.gpu.geometry import VECTOR, Geometry

_CACHE_LINE = 128
_LEAST_WORK_ITEMS = 1 << 12
"""For each compute unit. Below this, more repeats would leave the device idle."""
_LOOSE_BYTES = 2 * VECTOR
"""A bound on the bytes before the first aligned vector and after the last, each of which takes a work item."""


class Extent(NamedTuple):
    span: range
    """Which bytes of the tensor a buffer holds."""
    offset: int = 0
    """Where in the buffer they start."""


class Grid(NamedTuple):
    argument: bytes
    """The kernel's `grid`."""
    work_items: int


def make_grid(bits: int, source: Extent, out: Extent, source_step: int = 0, out_step: int = 0) -> Grid:
    """Without steps, each work item writes one vector."""
    out_step = out_step or len(out.span)
    argument = struct.pack(
        "<8Q" if bits == 64 else "<8I",
        *(source.offset, source.span.start, len(source.span), source_step),
        *(out.offset, out.span.start, len(out.span), out_step),
    )
    return Grid(argument, work_items_for(out_step))


def work_items_for(out_step: int) -> int:
    return max(-(-out_step // VECTOR), _LOOSE_BYTES)


def repeats_for(unit: int) -> int:
    """Enough vectors to hide a work item's search for their sources. More would leave a longer tail to the grid."""
    return 8 // unit


def least_step(compute_units: int) -> int:
    return compute_units * _LEAST_WORK_ITEMS * VECTOR


@lru_cache(1024)
def grids_for(
    geometry: Geometry, bits: int, source: Extent, out: Extent, repeats: int, least_step: int
) -> tuple[Grid, ...]:
    """The pattern repeats between the borders of the outermost axis, so that part gets a launch of its own."""
    outermost, span = geometry.levels[0], out.span
    rows, stride = range(geometry.straight_start, geometry.straight_stop), outermost.out_stride
    inside = range(max(span.start, rows.start * stride), min(span.stop, rows.stop * stride))
    wanted = max(-(-len(inside) // repeats), least_step)
    pattern = math.lcm(stride, geometry.plane_bytes * geometry.planes)
    period = math.lcm(pattern, _CACHE_LINE)
    if period > wanted:  # Whole cache lines are best, but not at the cost of the repeats.
        period = math.lcm(pattern, VECTOR)
    step = -(-wanted // period) * period
    if step >= len(inside):
        return (make_grid(bits, source, out),)

    def part(start: int, stop: int) -> Extent:
        return Extent(range(start, stop), out.offset + start - span.start)

    borders = [part(span.start, inside.start), part(inside.stop, span.stop)]
    return (
        make_grid(bits, source, part(inside.start, inside.stop), step // stride * outermost.source_stride, step),
        *(make_grid(bits, source, border) for border in borders if border.span),
    )
