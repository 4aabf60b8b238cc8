"""`padserve.tile` and `padserve.untile`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Never, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays import to_array, to_quantization
from padserve.api.batching import fill_stack
from padserve.api.keywords import BackendOptions, named_arguments, take_options
from padserve.api.types import Axes, DTypeName, QuantizationLike, Value, Values
from padserve.core.batch import Stack
from padserve.core.descriptor import describe
from padserve.core.dtypes import Array
from padserve.core.tiles import Tiling, Untiling, regions

_T = TypeVar("_T")


def tile(
    x: ArrayLike,
    size: Axes,
    *,
    halo: Axes | None = 0,
    axes: Axes | None = None,
    mode: str | None = "constant",
    pad_value: Value | None = None,
    real_pad_value: Value | None = None,
    channel_values: Values | None = None,
    channel_axis: int | None = None,
    quantization: QuantizationLike | None = None,
    dtype: DTypeName | None = None,
    backend: str | None = None,
    threads: int | None = None,
    out: Array | None = None,
    **unknown: Never,
) -> Array:
    """Windows of `size + 2 * halo` at every step of `size`, stacked on a new first axis.

    They are those of `x` padded once: by `halo` all round, and at the end up to a multiple of `size`.
    """
    fields = named_arguments(locals(), but=("x", "out"))
    source = to_array(x, dtype, "x")
    stack, options = plan_tiles(fields, source.dtype, source.shape)
    return fill_stack(stack, (source,) * stack.output.shape[0], options, out)


def plan_tiles(fields: dict[str, Any], dtype: Any, shape: Sequence[int]) -> tuple[Stack, BackendOptions]:
    options = take_options(fields)
    tensor = describe(fields.pop("dtype", dtype), shape, to_quantization(fields.pop("quantization", None)))
    return Tiling.parse(fields).apply(tensor), options


def untile(
    tiles: ArrayLike, shape: Axes, *, halo: Axes | None = 0, axes: Axes | None = None, scale: Axes | None = 1
) -> Array:
    """Drop the halos and the overhang, and join the rest.

    `shape` is the original lengths of `axes`, and `scale` the whole number by which a model enlarged them.
    """
    stacked = to_array(tiles, field="tiles")
    fields = {"shape": shape, "halo": halo, "axes": axes, "scale": scale}
    return join_tiles(stacked, fields, partial(np.empty, dtype=stacked.dtype), np.transpose)


def join_tiles(
    tiles: Any, fields: dict[str, Any], allocate: Callable[[list[int]], _T], permute: Callable[[Any, list[int]], Any]
) -> _T:
    """For arrays and torch tensors, which differ only in the names of two functions."""
    seams = Untiling.parse(fields).seams(tiles.shape)
    out: Any = allocate([seam.length for seam in seams])
    grid = tiles.reshape([seam.tiles for seam in seams] + list(tiles.shape[1:]))
    grid = permute(grid, [axis + half for axis in range(len(seams)) for half in (0, len(seams))])
    for region in regions(seams):
        out[(*region.output, ...)].reshape(region.split_shape)[...] = grid[region.tiles]  # Splitting axes makes a view.
    return cast(_T, out)
