"""The NumPy backend: short, and the measure of the others."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from padserve.backends.base import Backend, Kernel, chain
from padserve.backends.progress import step
from padserve.core.dtypes import Array
from padserve.core.frames import YUV, YUV_422
from padserve.core.memory import Memory, as_bytes
from padserve.core.plan import Axis, Mode, Plan, opaque_dtype
from padserve.core.resampling import (
    FILTER_BITS,
    FRACTION_BITS,
    LEVELS,
    MATRIX,
    MATRIX_FRACTION_BITS,
    NO_TAP,
    LetterboxPlan,
    Source,
    blend,
    weigh,
)

_BLOCK = 1 << 18
"""Output elements gathered at once, which bounds the index arrays."""
_Plane = tuple[Array, int, int]
"""A channel's samples, and how many rows and how many columns each of them serves."""
_Band = tuple[Array, Array, list[Array]]
"""Some rows and columns of a canvas, and each channel's levels there."""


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


def _letterbox(plan: LetterboxPlan, source: Source, output_memory: Memory) -> None:
    planes = _planes_of(plan, plan.arrays_of(source))
    table = np.frombuffer(plan.table, opaque_dtype(plan.width)).reshape(plan.channels, LEVELS)
    out = as_bytes(output_memory).view(table.dtype)
    if plan.planar:
        out = np.moveaxis(out.reshape(plan.canvases, plan.channels, *plan.canvas), 1, -1)
    else:
        out = out.reshape(plan.canvases, *plan.canvas, plan.channels)
    out[...] = np.frombuffer(plan.border, table.dtype)
    for index, canvas in enumerate(out):
        for ys, xs, channels in (_filter_bands if plan.filter_radius else _blend_bands)(plan, planes, index):
            for channel, levels in enumerate(channels):
                canvas[ys[:, None], xs, channel] = table[channel, levels]
            step()


def _blend_bands(plan: LetterboxPlan, planes: list[_Plane], canvas: int) -> Iterator[_Band]:
    ([rows], [down]), ([columns], [across]) = (plan.taps(axis, slice(canvas, canvas + 1)) for axis in (0, 1))
    ys, xs = np.flatnonzero(rows != NO_TAP), np.flatnonzero(columns != NO_TAP)
    for band in np.array_split(ys, 1 + len(ys) * len(xs) * plan.channels // _BLOCK):
        blended = [_resample(*plane, rows[band], down[band], columns[xs], across[xs]) for plane in planes]
        yield band, xs, _to_levels(plan.matrix, blended)


def _filter_bands(plan: LetterboxPlan, planes: list[_Plane], canvas: int) -> Iterator[_Band]:
    ys, xs = (np.flatnonzero(plan.taps(axis, slice(canvas, canvas + 1))[0] != NO_TAP) for axis in (0, 1))
    if not (len(ys) and len(xs)):
        return
    (rows, down), (columns, across) = plan.filter_weights(0, canvas, ys), plan.filter_weights(1, canvas, xs)
    top, left = rows.min(), columns.min()
    needed_rows, needed_columns = np.arange(top, rows.max() + 1), np.arange(left, columns.max() + 1)
    narrowed = np.empty((plan.channels, len(needed_rows), len(xs)), np.uint8)
    for band in _split(len(needed_rows), columns.size):
        pixels = [plane[np.ix_(needed_rows[band] // tall, needed_columns // wide)] for plane, tall, wide in planes]
        levels = _to_levels(plan.matrix, [each.astype(np.int64) << FRACTION_BITS for each in pixels])
        narrowed[:, band] = _to_byte(np.einsum("cyxt,xt->cyx", np.array(levels)[:, :, columns - left], across))
        step()
    for band in _split(len(ys), rows.shape[1] * len(xs)):
        yield ys[band], xs, list(_to_byte(np.einsum("cytx,yt->cyx", narrowed[:, rows[band] - top], down[band])))


def _split(rows: int, row_elements: int) -> list[slice]:
    count = max(1, _BLOCK // row_elements)
    return [slice(first, first + count) for first in range(0, rows, count)]


def _to_byte(sums: Array) -> Array:
    rounded: Array = sums + (1 << FILTER_BITS - 1) >> FILTER_BITS
    return rounded.clip(0, LEVELS - 1)


def _planes_of(plan: LetterboxPlan, arrays: tuple[Array, ...]) -> list[_Plane]:
    """Each channel of the picture as a plane, in the order of `find_channels`."""
    pixels, (height, width) = arrays[0], plan.source
    if plan.format not in YUV:
        planes = pixels if plan.format == "planar" else np.moveaxis(np.atleast_3d(pixels), 2, 0)
        return [(planes[index], 1, 1) for index in ([2, 1, 0, 3] if plan.reversed else range(4))[: plan.channels]]
    if plan.format in YUV_422:
        y, chroma = np.moveaxis(pixels if plan.format == "yuyv" else pixels[..., ::-1], 2, 0)
        u, v = chroma[:, ::2], chroma[:, 1::2]
    elif plan.format == "i420":
        y, u, v = arrays if len(arrays) == 3 else (pixels[:height], *pixels[height:].reshape(2, height // 2, -1))
    else:
        y, chroma = arrays if len(arrays) == 2 else (pixels[:height], pixels[height:])
        pairs = chroma.reshape(height // 2, width // 2, 2)
        u, v = np.moveaxis(pairs if plan.format == "nv12" else pairs[..., ::-1], 2, 0)
    return [(y, 1, 1), *((plane, height // len(plane), 2) for plane in ((u, v) if plan.reversed else (v, u)))]


def _resample(plane: Array, tall: int, wide: int, rows: Array, down: Array, columns: Array, across: Array) -> Array:
    def along_x(rows: Array) -> Array:
        left, right = (plane[np.ix_(rows // tall, at // wide)] for at in (columns, columns + (across > 0)))
        return blend(left.astype(np.int64) << FRACTION_BITS, right.astype(np.int64) << FRACTION_BITS, across)

    return blend(along_x(rows), along_x(rows + (down > 0)), down[:, None])


def _to_levels(matrix: bytes, blended: list[Array]) -> list[Array]:
    if not matrix:
        return [plane + (1 << FRACTION_BITS - 1) >> FRACTION_BITS for plane in blended]
    (y, first, last), (luma, *factors) = blended, MATRIX.unpack(matrix)
    chroma = weigh(first, factors[0]), weigh(first, factors[1]) + weigh(last, factors[2]), weigh(last, factors[3])
    sums = [weigh(y, luma) + share + bias for share, bias in zip(chroma, factors[4:], strict=True)]
    return [(each >> MATRIX_FRACTION_BITS).clip(0, LEVELS - 1) for each in sums]
