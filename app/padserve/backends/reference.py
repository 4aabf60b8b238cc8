"""The NumPy backend: short, and the measure of the others."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from padserve.backends.base import Backend, Kernel, chain
from padserve.backends.progress import step
from padserve.core.dtypes import Array
from padserve.core.memory import Memory, as_bytes
from padserve.core.plan import Axis, Mode, Plan, opaque_dtype
from padserve.core.resampling import FRACTION_BITS, LEVELS, LetterboxPlan, blend, taps

_BLOCK = 1 << 18
"""Output elements gathered at once, which bounds the index arrays."""


class ReferenceBackend(Backend):
    name = "reference"
    device = "numpy"
    slowness = 50

    def prepare(self, plans: Sequence[Plan], specialise: bool = False) -> Kernel:
        return chain(plans, [partial(_pad, plan) for plan in plans])

    def prepare_letterbox(self, plan: LetterboxPlan) -> Kernel:
        return partial(_letterbox, plan)


def _words(memory: Memory, plan: Plan, shape: tuple[int, ...]) -> Array:
    return as_bytes(memory).view(opaque_dtype(plan.width)).reshape(shape)


def _pad(plan: Plan, input_memory: Memory, output_memory: Memory) -> None:
    if not plan.output_bytes:
        return
    source, out = _words(input_memory, plan, plan.input_shape), _words(output_memory, plan, plan.output_shape)
    if plan.mode == "constant" or not plan.axes:
        axes = [axis.clipped() for axis in plan.axes]
        if plan.axes:
            out[...] = np.frombuffer(plan.fill, out.dtype).reshape(-1, *[1] * ~plan.channel_axis)
        pitches = [gap + 1 for gap in plan.gaps or [0] * len(axes)]
        inside = tuple(
            slice(a.before, a.before + a.kept * pitch, pitch) for a, pitch in zip(axes, pitches, strict=True)
        )
        out[inside] = source[tuple(slice(axis.start, axis.start + axis.kept) for axis in axes)]
    else:
        _gather(plan.mode, plan.axes, source, out)


def _gather(mode: Mode, axes: Sequence[Axis], source: Array, out: Array) -> None:
    if out.size <= _BLOCK:
        # Axes that shrink go first, so that no array in between is larger than both the input and the output.
        for index, axis in sorted(enumerate(axes), key=lambda pair: pair[1].size / pair[1].length):
            source = source if axis.is_untouched else source.take(axis.sources(mode, np.arange(axis.size)), index)
        out[...] = source
        return step()
    cut = next(index for index, size in enumerate(out.shape) if size > 1)
    axis, before = axes[cut], axes[cut].before
    for half in np.array_split(out, 2, cut):
        part = axis._replace(before=before, size=half.shape[cut])
        _gather(mode, [*axes[:cut], part, *axes[cut + 1 :]], source, half)
        before -= part.size


def _letterbox(plan: LetterboxPlan, input_memory: Memory, output_memory: Memory) -> None:
    pixels = input_memory if isinstance(input_memory, np.ndarray) else as_bytes(input_memory)
    pixels = pixels.reshape(*plan.source, plan.channels)
    table = np.frombuffer(plan.table, opaque_dtype(plan.width)).reshape(plan.channels, LEVELS)
    out = as_bytes(output_memory).view(table.dtype)
    out = np.moveaxis(out.reshape(-1, *plan.canvas), 0, -1) if plan.planar else out.reshape(*plan.canvas, -1)
    channels = np.arange(plan.channels)
    out[...] = table[channels, list(plan.border)]
    order = np.array([2, 1, 0, 3][: plan.channels]) if plan.reversed else channels
    (rows, down), (columns, across) = map(taps, plan.source, plan.scaled)

    def along_x(rows: Array) -> Array:
        left, right = (pixels[np.ix_(rows, at, order)].astype(np.int64) for at in (columns, columns + (across > 0)))
        return blend(left << FRACTION_BITS, right << FRACTION_BITS, across[:, None])

    (top, left), count = plan.corner, max(1, _BLOCK // plan.scaled[1] // plan.channels)
    content = out[top : top + plan.scaled[0], left : left + plan.scaled[1]]
    for band in (slice(first, first + count) for first in range(0, plan.scaled[0], count)):
        blended = blend(along_x(rows[band]), along_x(rows[band] + (down[band] > 0)), down[band, None, None])
        content[band] = table[channels, blended + (1 << FRACTION_BITS - 1) >> FRACTION_BITS]
        step()
