"""`padserve.tile` and `padserve.untile`."""

from typing import Any, Never, cast

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays import to_array, to_quantization
from padserve.api.batching import fill_stack
from padserve.api.keywords import named_arguments, take_options
from padserve.api.types import Axes, DTypeName, QuantizationLike, Value, Values
from padserve.core.descriptor import describe
from padserve.core.dtypes import Array
from padserve.core.tiles import Tiling, Untiling, regions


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
    fields = named_arguments(locals(), but=("x", "quantization", "dtype", "out"))
    options, source = take_options(fields), to_array(x, dtype, "x")
    tensor = describe(source.dtype if dtype is None else dtype, source.shape, to_quantization(quantization))
    stack = Tiling.parse(fields).apply(tensor)
    return fill_stack(stack, (source,) * stack.output.shape[0], options, out)


def untile(
    tiles: ArrayLike, shape: Axes, *, halo: Axes | None = 0, axes: Axes | None = None, scale: Axes | None = 1
) -> Array:
    """Drop the halos and the overhang, and join the rest.

    `shape` is the original lengths of `axes`, and `scale` the whole number by which a model enlarged them.
    """
    stacked = to_array(tiles, field="tiles")
    seams = Untiling.parse({"shape": shape, "halo": halo, "axes": axes, "scale": scale}).seams(stacked.shape)
    out: Any = np.empty([seam.length for seam in seams], stacked.dtype)
    grid: Any = stacked.reshape([seam.tiles for seam in seams] + list(stacked.shape[1:]))
    grid = grid.transpose([axis + half for axis in range(len(seams)) for half in (0, len(seams))])
    for region in regions(seams):
        out[(*region.output, ...)].reshape(region.split_shape)[...] = grid[region.tiles]  # Splitting axes makes a view.
    return cast(Array, out)
