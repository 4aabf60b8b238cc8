"""A plan in the form that the kernel reads: fewer axes, byte strides, and divisions turned into multiplications.

A batch has one geometry. A number that differs between its items is then an array, with an entry for each.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.plan import MODES, Axis, BatchPlan, Mode, Plan

VECTOR = 16
"""Bytes in one store."""
NARROW_LIMIT = (1 << 32) - (1 << 16)
"""Offsets below this take 32 bits. It leaves room for the last work-group, which reaches past the end."""
ORIGIN = 3
"""Where the origin lies among `Geometry.fields`."""

_WIDEST_UNIT = 4
_LONG_RUN = 2048
_MAX_RANK = 8
_FIELDS_PER_AXIS = 8


class Level(NamedTuple):
    """An axis that is left after merging. The first five fields are those of `Axis` in locate.cl."""

    size: int
    shift: int
    kept: int
    period: int
    source_stride: int
    out_stride: int
    straight: range
    """Output indices that step through the input one by one."""


class Geometry(NamedTuple):
    """All that the kernel needs to know of a plan. A plan whose output is empty has none, since it never runs."""

    mode: Mode
    origin: int
    cell: int
    fill_bytes: int
    levels: tuple[Level, ...]
    """Outermost first, and at least one."""
    input_bytes: int
    output_bytes: int
    plane_bytes: int = 1
    planes: int = 1
    """Above 1 where each channel is a plane with a fill of its own. `fill_bytes` is then an element's."""

    @property
    def unit(self) -> int:
        """The widest scalar load that never straddles two cells."""
        return math.gcd(self.cell, _WIDEST_UNIT)

    @property
    def has_long_runs(self) -> bool:
        """Whether most vectors lie wholly inside a row or wholly inside a border."""
        return self.cell * self.levels[-1].size >= _LONG_RUN

    @property
    def largest_offset(self) -> int:
        offsets = (self.input_bytes, self.output_bytes, *(level.size + 2 * level.period for level in self.levels))
        return max(int(offset.max()) if isinstance(offset, np.ndarray) else offset for offset in offsets)

    def fields(self, bits: int) -> list[int]:
        """The struct `Plan` of locate.cl, for offsets of so many bits."""
        fields = [MODES.index(self.mode), len(self.levels), int(self.has_long_runs), self.origin]
        fields += _divisor(self.cell, bits) + _divisor(self.fill_bytes, bits)
        fields += _divisor(self.plane_bytes, bits) + _divisor(self.planes, bits)
        for level in reversed(self.levels):
            fields += [*_divisor(level.size, bits), level.shift, level.kept, level.period, level.source_stride]
        return fields + [0] * (_FIELDS_PER_AXIS * (_MAX_RANK - len(self.levels)))

    def window_fields(self) -> list[int]:
        """All that may differ between the items of a batch: the struct `Item` of pad.cu, from its second field on."""
        return [self.input_bytes, self.origin, *(field for level in reversed(self.levels) for field in level[1:5])]


def table_of(fields: Sequence[int | Array], count: int, bits: int) -> Array:
    """A batch's fields, with a row for each item."""
    table = np.empty((len(fields), count), f"u{bits // 8}")
    for index, field in enumerate(fields):
        table[index] = field
    return table.T


def batch_geometry(batch: BatchPlan) -> Geometry:
    table: Array = np.ascontiguousarray(batch.axes.transpose(2, 0, 1))
    firsts, differs = table[..., 0].tolist(), (table != table[..., :1]).any(axis=-1).tolist()
    axes = [
        Axis(*[table[axis, field] if varies else firsts[axis][field] for field, varies in enumerate(fields)])
        for axis, fields in enumerate(differs)
    ]
    return geometry_of(Plan(batch.width, batch.mode, batch.fill, tuple(axes), batch.channel_axis))


def geometry_of(plan: Plan) -> Geometry:
    axes, gaps = _merge_untouched(plan)
    cell = plan.width
    if len(axes) > 1 and _is_untouched(axes[-1]):
        cell *= axes.pop().size
        gaps.pop()
    mode = plan.mode
    if mode in ("constant", "wrap") and not gaps[-1] and cell % _WIDEST_UNIT:
        # These modes keep the order of elements, so neighbours that are never parted can share a wider load.
        neighbours = math.gcd(_WIDEST_UNIT // math.gcd(cell, _WIDEST_UNIT), *map(_joined_bits, axes[-1]))
        axes[-1] = Axis(*(field // neighbours for field in axes[-1]))
        cell *= neighbours
    if not any(_varies(axis) or axis.has_border for axis in axes):
        mode = "edge"  # A copy or a crop, for which this mode does the least work.

    levels = []
    origin, source_stride, out_stride = 0, cell, cell
    for axis, gap in zip(reversed(axes), reversed(gaps), strict=True):
        shown = _clipped(mode, axis)
        if mode in ("constant", "edge"):
            window, shift, period = shown, shown.before, 0
        else:
            window, period = axis, axis.period(mode)
            shift = -axis.before % period
        straight = range(0) if gap or _varies(axis) else range(shown.before, shown.before + shown.kept)
        levels.append(
            Level(axis.size, shift, window.kept, gap + 1 if gap else period, source_stride, out_stride, straight)
        )
        origin = origin + window.start * source_stride
        source_stride = source_stride * axis.length  # Not in place, since the level holds the array.
        out_stride *= axis.size
    fill_bytes = len(plan.fill) if mode == "constant" else 1
    geometry = Geometry(mode, origin, cell, fill_bytes, tuple(reversed(levels)), source_stride, out_stride)
    if fill_bytes <= plan.width or plan.channel_axis == -1:
        return geometry
    planes, *inner = plan.output_shape[plan.channel_axis :]
    return geometry._replace(fill_bytes=plan.width, plane_bytes=plan.width * math.prod(inner), planes=planes)


def _merge_untouched(plan: Plan) -> tuple[list[Axis], list[int]]:
    """The axes that are left, and the gap of each."""
    merged: list[Axis] = []
    gaps = []
    for axis, gap in zip(plan.axes, plan.gaps or [0] * len(plan.axes), strict=True):
        if _is_untouched(axis) and merged and _is_untouched(merged[-1]):
            length = axis.length * merged[-1].length
            merged[-1] = Axis(length, 0, length, 0, length)
        elif not _is_untouched(axis) or axis.length != 1:
            merged.append(axis)
            gaps.append(gap)
    return (merged, gaps) if merged else ([Axis(1, 0, 1, 0, 1)], [0])


def _varies(axis: Axis) -> bool:
    return np.ndarray in map(type, axis)


def _is_untouched(axis: Axis) -> bool:
    return not _varies(axis) and axis.is_untouched


def _joined_bits(field: Any) -> int:
    """With `_WIDEST_UNIT`, a power of two, several numbers have the same common factor as their bits together."""
    return int(np.bitwise_or.reduce(field) if isinstance(field, np.ndarray) else field)


def _clipped(mode: Mode, axis: Axis) -> Axis:
    """As `Axis.clipped`, for arrays too. In edge mode, a window outside the output keeps its nearest element."""
    least, most = (np.minimum, np.maximum) if _varies(axis) else (min, max)
    length, start, kept, before, size = axis
    is_edge = mode == "edge"
    if mode == "constant" and type(before) is int and before == 0:  # The usual batch, which this spares a dozen passes.
        return Axis(length, start, least(kept, size), 0, size)
    first = least(most(-before, 0), kept - is_edge)
    shown = most(least(kept, size - before) - first, int(is_edge))
    return Axis(length, (start + first) * (shown > 0), shown, least(most(before, 0), size - is_edge), size)


@lru_cache(1024)
def _divisor(value: int, bits: int) -> tuple[int, int, int, int]:
    """Granlund and Montgomery's constants, which are exact for every dividend of so many bits."""
    log = (value - 1).bit_length()
    return value, (((1 << log) - value) << bits) // value + 1, min(log, 1), max(log - 1, 0)
