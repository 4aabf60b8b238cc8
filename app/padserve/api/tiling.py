"""`padserve.tile` and `padserve.untile`."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack, overload

from numpy.typing import ArrayLike

from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import Adapter
from padserve.api.keywords import given, spelled_out, take_options, to_quantization
from padserve.api.types import Axes, Blend, Scale, TileKeywords
from padserve.core.descriptor import describe
from padserve.core.dtypes import Array, find_dtype
from padserve.core.tiles import Seam, TileRequest, Tiling, UntileRequest, overlapping_regions, regions
from padserve.errors import InvalidRequest


class _Keywords(TileKeywords, total=False):
    out: Array | None


@overload
def tile(x: ArrayLike, size: Axes, **keywords: Unpack[_Keywords]) -> Array: ...
@overload
def tile(
    x: ArrayLike, size: Axes, *, return_tiling: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Array, Tiling]: ...
@overload
def tile(
    x: ArrayLike, size: Axes, *, return_origins: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Array, Array]: ...
@overload
def tile(
    x: ArrayLike,
    size: Axes,
    *,
    return_origins: bool = False,
    return_tiling: bool = False,
    **keywords: Unpack[_Keywords],
) -> Any: ...
@spelled_out
def tile(
    x: ArrayLike,
    size: Axes,
    *,
    return_origins: bool = False,
    return_tiling: bool = False,
    **keywords: Unpack[_Keywords],
) -> Any:
    """Windows of `size + 2 * halo` at every step of `size`, stacked on a new first axis.

    They are those of `x` padded once: by `halo` all round, and at the end up to a multiple of `size`. With
    `return_origins`, also where each tile's first element, halo included, lies in `x`, as `[tiles, len(axes)]`.
    With `return_tiling`, last, the `Tiling` that `untile` takes.
    """
    return tile_with(adapter_of(x), x, size, return_origins, return_tiling, **keywords)


def tile_with(
    adapter: Adapter, x: Any, size: Any, return_origins: bool = False, return_tiling: bool = False, **keywords: Any
) -> Any:
    fields = given(keywords | {"size": size})
    dtype, out = fields.pop("dtype", None), fields.pop("out", None)
    source = adapter.read(x, dtype, "x")
    options, quantization = take_options(fields), to_quantization(fields.pop("quantization", None))
    tensor = describe(source.dtype if dtype is None else dtype, source.shape, quantization)
    request = TileRequest.parse(fields)
    tiles = adapter.fill(request.apply(tensor), (adapter.readable(source, "x"),), options, out)
    if not (return_origins or return_tiling):
        return tiles
    origins = adapter.from_host(request.origins(tensor.shape), source)
    if not return_tiling:
        return tiles, origins
    tiling = request.tiling(tensor.shape, origins)
    return (tiles, origins, tiling) if return_origins else (tiles, tiling)


def untile(
    tiles: ArrayLike,
    shape: Tiling | Axes,
    *,
    halo: Axes | None = None,
    axes: Axes | None = None,
    scale: Scale = 1,
    blend: Blend = False,
) -> Array:
    """Drop the halos and the overhang, and join the rest.

    `shape` is the tiling that `tile` returned; or the original lengths of `axes`, and then `halo` must be given too.
    `scale` is the factor by which a model enlarged or shrank the tiles. With `blend` the halos are kept, and each
    element is the mean of the tiles that cover it; "linear" weighs them by a ramp across their overlap.
    """
    return untile_with(adapter_of(tiles), tiles, shape, halo=halo, axes=axes, scale=scale, blend=blend)  # type: ignore[no-any-return]


def untile_with(adapter: Adapter, tiles: Any, shape: Any, **keywords: Any) -> Any:
    stacked = adapter.read(tiles, None, "tiles")
    if isinstance(shape, Tiling):
        request = UntileRequest.for_tiling(shape, stacked.shape, given(keywords))
    else:
        request = UntileRequest.parse(keywords | {"shape": shape})
    seams = request.seams(stacked.shape)
    if request.blend and not (element := find_dtype(stacked.dtype)).part.is_float:
        raise InvalidRequest(f"blend takes a mean, so the tiles must be floats, not {element.name}", "blend")
    rank = len(seams)
    # The tiles as a grid in which each axis of the output is two: which tile, and where in it.
    grid = stacked.reshape([seam.tiles for seam in seams] + list(stacked.shape[1:]))
    grid = adapter.permute(grid, [axis + half for axis in range(rank) for half in (0, rank)])
    out = adapter.allocate(stacked, [seam.length for seam in seams], stacked.dtype)
    if request.blend and any(seam.halo for seam in seams) and 0 not in out.shape:
        out[...] = _mean(adapter, grid, seams, request.blend == "linear")
        return out
    for region in regions(seams):
        out[(*region.output, ...)].reshape(region.split_shape)[...] = grid[region.tiles]  # Splitting axes makes a view.
    return out


def _mean(adapter: Adapter, grid: Any, seams: Sequence[Seam], is_linear: bool) -> Any:
    """Blends the tiles. It sums in doubles, so narrower types cannot overflow, and tiles that agree stay exact."""
    wide = "complex128" if find_dtype(grid.dtype).is_complex else "float64"
    steps = [(seam.tiles + seam.steps_in_a_tile - 1, seam.step) for seam in seams]
    sums = adapter.allocate(grid, [length for pair in steps for length in pair], adapter.dtype_named(wide))
    sums[...] = 0
    for region in overlapping_regions(seams):
        part = adapter.convert(grid[region.tiles], wide)
        for axis, seam in enumerate(seams):
            if is_linear and seam.halo:
                within_tile = 2 * axis + 1
                part = part * _along(adapter, part, within_tile, seam.weights(is_linear)[region.tiles[within_tile]])
        sums[region.output] += part
    sums = sums.reshape([count * step for count, step in steps])
    totals = 1
    for axis, seam in enumerate(seams):
        if seam.halo:
            totals = totals * _along(adapter, sums, axis, seam.total_weights(is_linear))
    return sums[tuple(slice(seam.halo, seam.halo + seam.length) for seam in seams)] / totals


def _along(adapter: Adapter, array: Any, axis: int, weights: Array) -> Any:
    """The weights on the array's device, shaped to broadcast along one of its axes."""
    return adapter.from_host(weights.reshape([-1] + [1] * (array.ndim - axis - 1)), array)
