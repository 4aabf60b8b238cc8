"""What backends see of a pad: widths, offsets and bytes, with no dtype or dialect."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from padserve.core.dtypes import Array

Mode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
MODES: tuple[Mode, ...] = get_args(Mode)
"""Kernels know a mode by its index here."""
OPEN = -1
"""In place of a length that a model's `[input]` leaves to the request. No kernel gets a plan that has one."""
_Indices = TypeVar("_Indices")


class Axis(NamedTuple):
    """Output index `i` reads position `i - before` of a window on the input.

    Positions outside the window are the border: the fill in constant mode, else what `numpy.pad` would put there.
    `before` may be negative, and the output may end before the window does: that is a crop made after the pad.
    """

    length: int
    """Of the input."""
    start: int
    """Of the window."""
    kept: int
    """The window's length. 0 only in constant mode, or where the output is empty."""
    before: int
    size: int
    """Of the output."""

    @property
    def has_border(self) -> bool:
        return self.size > 0 and (self.before > 0 or self.size - self.before > self.kept)

    @property
    def is_untouched(self) -> bool:
        return self.before == 0 and self.length == self.kept == self.size

    def period(self, mode: Mode) -> int:
        """After how many positions a mirrored or wrapped axis repeats. 0 in the other modes."""
        if mode == "reflect":
            return 2 * self.kept - 2 + (self.kept == 1)  # With no branch, since `kept` may be an array of a batch's.
        return 2 * self.kept if mode == "symmetric" else self.kept if mode == "wrap" else 0

    def sources(self, mode: Mode, indices: _Indices) -> _Indices:
        """The input index that each output index copies, in any mode but constant. For arrays and torch tensors."""
        position: Any = indices
        position = position - self.before
        if period := self.period(mode):
            position %= period
            position += (position >= self.kept) * (mirror_of(mode, period) - 2 * position)
        return position.clip(0, self.kept - 1) + self.start  # type: ignore[no-any-return]

    def clipped(self) -> "Axis":
        """With the window cut to what shows in the output. The same pad in constant mode."""
        first, end = max(0, -self.before), min(self.kept, self.size - self.before)
        if first >= end:
            return Axis(self.length, 0, 0, 0, self.size)
        return Axis(self.length, self.start + first, end - first, self.before + first, self.size)


class Plan(NamedTuple):
    """One pass over memory. Axes are outermost first; rank 0 has none."""

    width: int
    """Bytes in an element. Every backend takes 1, 2, 4, 8 and 16, and `cpu` takes any number."""
    mode: Mode
    fill: bytes
    """One element, or one for each entry of `channel_axis`, which is then untouched."""
    axes: tuple[Axis, ...]
    channel_axis: int = -1
    """Counts from the end. It is -1 wherever the fill is one element."""
    gaps: tuple[int, ...] = ()
    """Empty, or for each axis the fill elements between neighbours of its window, which then lies wholly in the output.

    Only in constant mode.
    """

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple([axis.length for axis in self.axes])

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple([axis.size for axis in self.axes])

    @property
    def input_bytes(self) -> int:
        return self.width * math.prod(self.input_shape)

    @property
    def output_bytes(self) -> int:
        return self.width * math.prod(self.output_shape)


class BatchPlan(NamedTuple):
    """A plan for each item of a batch, all with one output shape."""

    width: int
    mode: Mode
    fill: bytes
    axes: np.ndarray[tuple[int, ...], np.dtype[np.int64]]
    """The fields of `Axis`, as `[field, item, axis]` in C order."""
    channel_axis: int = -1

    @property
    def paddings(self) -> Array:
        """`[item, axis, side]`. A crop is negative."""
        length, start, _, before, size = self.axes
        shift = before - start
        return np.stack([shift, size - length - shift], axis=-1)

    def plans(self) -> list[Plan]:
        table: Array = self.axes.transpose(1, 2, 0)
        each = (tuple(Axis(*row) for row in item) for item in table.tolist())
        return [Plan(self.width, self.mode, self.fill, axes, self.channel_axis) for axes in each]


def opaque_dtype(width: int) -> np.dtype[Any]:
    """For elements whose bits are not to be interpreted."""
    return np.dtype(f"u{width}" if width in (1, 2, 4, 8) else f"V{width}")


def mirror_of(mode: Mode, period: int) -> int:
    """A phase of the period that lies past the window copies the position that is this, less the phase."""
    return period - (mode == "symmetric")


def scratch_bytes(plans: Sequence[Plan]) -> int:
    """The most that a chain of plans holds between its input and its output."""
    if len(plans) == 1:
        return 0
    between = [0, *(plan.output_bytes for plan in plans[:-1]), 0]
    return max(map(int.__add__, between, between[1:]))
