"""A plan in the form that the kernel reads: fewer axes, byte strides, and divisions turned into multiplications."""

import math
from typing import NamedTuple

from padserve.core.plan import MODES, Axis, Mode, Plan

VECTOR = 16
"""Bytes in one store."""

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
        return max(self.input_bytes, self.output_bytes, *(level.size + 2 * level.period for level in self.levels))

    def fields(self, bits: int, source_offset: int = 0) -> list[int]:
        """The struct `Plan` of locate.cl, for offsets of so many bits."""
        fields = [MODES.index(self.mode), len(self.levels), int(self.has_long_runs), self.origin + source_offset]
        fields += _divisor(self.cell, bits) + _divisor(self.fill_bytes, bits)
        fields += _divisor(self.plane_bytes, bits) + _divisor(self.planes, bits)
        for level in reversed(self.levels):
            fields += [*_divisor(level.size, bits), level.shift, level.kept, level.period, level.source_stride]
        return fields + [0] * (_FIELDS_PER_AXIS * (_MAX_RANK - len(self.levels)))


def geometry_of(plan: Plan) -> Geometry:
    axes, gaps = _merge_untouched(plan)
    cell = plan.width
    if len(axes) > 1 and axes[-1].is_untouched:
        cell *= axes.pop().size
        gaps.pop()
    mode = plan.mode
    if mode in ("constant", "wrap") and not gaps[-1]:
        # These modes keep the order of elements, so neighbours that are never parted can share a wider load.
        neighbours = math.gcd(_WIDEST_UNIT // math.gcd(cell, _WIDEST_UNIT), *axes[-1])
        axes[-1] = Axis(*(field // neighbours for field in axes[-1]))
        cell *= neighbours
    if not any(axis.has_border for axis in axes):
        mode = "edge"  # A copy or a crop, for which this mode does the least work.

    levels = []
    origin, source_stride, out_stride = 0, cell, cell
    for axis, gap in zip(reversed(axes), reversed(gaps), strict=True):
        window, period = _normalise(mode, axis)
        shift = -window.before % period if period else window.before
        shown = window.clipped()
        straight = range(shown.before, shown.before + shown.kept)
        if gap:
            period, straight = gap + 1, range(0)
        levels.append(Level(axis.size, shift, window.kept, period, source_stride, out_stride, straight))
        origin += window.start * source_stride
        source_stride *= axis.length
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
        if axis.is_untouched and merged and merged[-1].is_untouched:
            length = axis.length * merged[-1].length
            merged[-1] = Axis(length, 0, length, 0, length)
        elif not axis.is_untouched or axis.length != 1:
            merged.append(axis)
            gaps.append(gap)
    return (merged, gaps) if merged else ([Axis(1, 0, 1, 0, 1)], [0])


def _normalise(mode: Mode, axis: Axis) -> tuple[Axis, int]:
    """The window and the period. Modes without a period get a window that lies wholly inside the output."""
    if period := axis.period(mode):
        return axis, period
    window = axis.clipped()
    if mode == "edge" and not window.kept:
        nearest = axis.start if axis.before > 0 else axis.start + axis.kept - 1
        window = window._replace(start=nearest, kept=1)
    return window, 0


def _divisor(value: int, bits: int) -> list[int]:
    """Granlund and Montgomery's constants, which are exact for every dividend of so many bits."""
    log = (value - 1).bit_length()
    return [value, (((1 << log) - value) << bits) // value + 1, min(log, 1), max(log - 1, 0)]
