"""`padserve.tile` and `padserve.untile`."""

from collections.abc import Sequence
from typing import Any, Literal, Never, Unpack, overload

from numpy.typing import ArrayLike

from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import Adapter
from padserve.api.keywords import named_arguments, take_options, to_quantization
from padserve.api.types import Axes, DTypeName, QuantizationLike, Scale, TileKeywords, Value, Values
from padserve.api.warning import warn
from padserve.core.descriptor import describe
from padserve.core.dtypes import Array, find_dtype
from padserve.core.tiles import Seam, Tiling, Untiling, overlapping_regions, regions
from padserve.errors import InvalidRequest


@overload
def tile(
    x: ArrayLike,
    size: Axes,
    *,
    out: Array | None = None,
    return_origins: Literal[False] = False,
    **keywords: Unpack[TileKeywords],
) -> Array: ...
@overload
def tile(
    x: ArrayLike,
    size: Axes,
    *,
    out: Array | None = None,
    return_origins: Literal[True],
    **keywords: Unpack[TileKeywords],
) -> tuple[Array, Array]: ...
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
    return_origins: bool = False,
    **unknown: Never,
) -> Array | tuple[Array, Array]:
    """Windows of `size + 2 * halo` at every step of `size`, stacked on a new first axis.

    They are those of `x` padded once: by `halo` all round, and at the end up to a multiple of `size`. With
    `return_origins`, also where each tile's first element, halo included, lies in `x`, as `[tiles, len(axes)]`.
    """
    return tile_with(adapter_of(x), **named_arguments(locals()))  # type: ignore[no-any-return]


def tile_with(
    adapter: Adapter, x: Any = None, out: Any = None, dtype: Any = None, return_origins: bool = False, **fields: Any
) -> Any:
    source = adapter.read(x, dtype, "x")
    options, quantization = take_options(fields), to_quantization(fields.pop("quantization", None))
    tensor = describe(source.dtype if dtype is None else dtype, source.shape, quantization)
    tiling = Tiling.parse(fields)
    if doubt := tiling.doubt(tensor.shape):
        warn(doubt)
    tiles = adapter.fill(tiling.apply(tensor), (adapter.readable(source, "x"),), options, out)
    return (tiles, adapter.from_host(tiling.origins(tensor.shape), source)) if return_origins else tiles


def untile(
    tiles: ArrayLike,
    shape: Axes,
    *,
    halo: Axes | None = 0,
    axes: Axes | None = None,
    scale: Scale = 1,
    blend: bool | None = False,
) -> Array:
    """Drop the halos and the overhang, and join the rest.

    `shape` is the original lengths of `axes`, and `scale` the factor by which a model enlarged or shrank them. With
    `blend` the halos are kept, and each element is the mean of the tiles that cover it.
    """
    return untile_with(adapter_of(tiles), tiles, shape=shape, halo=halo, axes=axes, scale=scale, blend=blend)  # type: ignore[no-any-return]


def untile_with(adapter: Adapter, tiles: Any, **fields: Any) -> Any:
    stacked, untiling = adapter.read(tiles, None, "tiles"), Untiling.parse(fields)
    seams = untiling.seams(stacked.shape)
    if untiling.blend and not (element := find_dtype(stacked.dtype)).part.is_float:
        raise InvalidRequest(f"blend takes a mean, so the tiles must be floats, not {element.name}", "blend")
    rank = len(seams)
    # The tiles as a grid in which each axis of the output is two: which tile, and where in it.
    grid = stacked.reshape([seam.tiles for seam in seams] + list(stacked.shape[1:]))
    grid = adapter.permute(grid, [axis + half for axis in range(rank) for half in (0, rank)])
    out = adapter.allocate(stacked, [seam.length for seam in seams], stacked.dtype)
    if untiling.blend and any(seam.halo for seam in seams) and 0 not in out.shape:
        out[...] = _mean(adapter, grid, seams)
        return out
    for region in regions(seams):
        out[(*region.output, ...)].reshape(region.split_shape)[...] = grid[region.tiles]  # Splitting axes makes a view.
    return out


def _mean(adapter: Adapter, grid: Any, seams: Sequence[Seam]) -> Any:
    """In doubles, so that for narrower types no sum overflows, and tiles that agree give back what they hold."""
    wide = "complex128" if find_dtype(grid.dtype).is_complex else "float64"
    steps = [(seam.tiles + seam.steps_in_a_tile - 1, seam.step) for seam in seams]
    sums = adapter.allocate(grid, [length for pair in steps for length in pair], adapter.dtype_named(wide))
    sums[...] = 0
    for region in overlapping_regions(seams):
        sums[region.output] += adapter.convert(grid[region.tiles], wide)
    sums = sums.reshape([count * step for count, step in steps])
    counts = 1
    for axis, seam in enumerate(seams):
        if seam.halo:
            along_axis = seam.coverage().astype(wide).reshape([-1] + [1] * (len(seams) - axis - 1))
            counts = counts * adapter.from_host(along_axis, grid)
    return sums[tuple(slice(seam.halo, seam.halo + seam.length) for seam in seams)] / counts
