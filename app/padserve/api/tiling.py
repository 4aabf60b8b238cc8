"""`padserve.tile` and `padserve.untile`."""

from typing import Any, Never

from numpy.typing import ArrayLike

from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import Adapter
from padserve.api.keywords import named_arguments, take_options, to_quantization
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
    return tile_with(adapter_of(x), **named_arguments(locals()))  # type: ignore[no-any-return]


def tile_with(adapter: Adapter, x: Any = None, out: Any = None, dtype: Any = None, **fields: Any) -> Any:
    source = adapter.readable(adapter.read(x, dtype, "x"), "x")
    options, quantization = take_options(fields), to_quantization(fields.pop("quantization", None))
    tensor = describe(source.dtype if dtype is None else dtype, source.shape, quantization)
    return adapter.fill(Tiling.parse(fields).apply(tensor), (source,), options, out)


def untile(
    tiles: ArrayLike, shape: Axes, *, halo: Axes | None = 0, axes: Axes | None = None, scale: Axes | None = 1
) -> Array:
    """Drop the halos and the overhang, and join the rest.

    `shape` is the original lengths of `axes`, and `scale` the whole number by which a model enlarged them.
    """
    return untile_with(adapter_of(tiles), tiles, shape=shape, halo=halo, axes=axes, scale=scale)  # type: ignore[no-any-return]


def untile_with(adapter: Adapter, tiles: Any, **fields: Any) -> Any:
    stacked = adapter.read(tiles, None, "tiles")
    seams = Untiling.parse(fields).seams(stacked.shape)
    rank = len(seams)
    # The tiles as a grid in which each axis of the output is two: which tile, and where in it.
    grid = stacked.reshape([seam.tiles for seam in seams] + list(stacked.shape[1:]))
    grid = adapter.permute(grid, [axis + half for axis in range(rank) for half in (0, rank)])
    out = adapter.allocate(stacked, [seam.length for seam in seams], stacked.dtype)
    for region in regions(seams):
        out[(*region.output, ...)].reshape(region.split_shape)[...] = grid[region.tiles]  # Splitting axes makes a view.
    return out
