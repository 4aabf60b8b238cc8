"""A tensor as overlapping windows, and the way back."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product
from typing import Annotated, Any, NamedTuple

import numpy as np

from padserve.core.batch import Stack
from padserve.core.content import Scales
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array
from padserve.core.layer import Border, LayerFields
from padserve.core.plan import Axis, BatchPlan
from padserve.core.schema import MAX_RANK, Axes, PerAxis, Schema, at_least, for_each_axis, read_as, resolve_axes
from padserve.core.steps import apply_layer
from padserve.errors import InvalidRequest

_BEFORE, _SIZE = Axis._fields.index("before"), Axis._fields.index("size")


@dataclass(frozen=True, eq=False)
class Tiling:
    """How `tile` cut a tensor: all that `untile` needs to join the tiles. Each list has an entry for each of `axes`."""

    shape: list[int]
    """The tensor's lengths, before any padding."""
    axes: list[int]
    size: list[int]
    halo: list[int]
    origins: Any = field(repr=False)
    """`[tiles, len(axes)]` int64, of the tiles' own kind: where each begins in the tensor, halo included."""
    rank: int = field(repr=False)
    """The tensor's rank."""


class TileRequest(Border):
    size: Annotated[PerAxis, at_least(1)]
    halo: Annotated[PerAxis, at_least(0)] = 0

    def apply(self, tensor: Descriptor) -> Stack:
        """Each tile's plan is that of the one whole pad, cropped to the tile. So mirrors see the whole tensor."""
        rank = len(tensor.shape)
        if rank >= MAX_RANK:
            raise InvalidRequest(f"the tensor has rank {rank}; tiles allow {MAX_RANK - 1} at most", "tensor")
        if self.fit is not None:
            raise InvalidRequest("tiles take size, not fit", "fit")
        if self.axes is None and isinstance(self.size, int) and rank > 1:
            _refuse_tiling_channels(tensor.shape, self.size)
        tiled = sorted(self._tiled(rank))
        axes = [axis for axis, _, _ in tiled]
        pairs = [[halo, halo + -tensor.shape[axis] % size] for axis, size, halo in tiled]
        border: dict[str, Any] = {name: getattr(self, name) for name in Border.model_fields}
        border |= {"paddings": pairs, "axes": axes}
        whole = apply_layer(LayerFields.model_construct(**border), tensor).plan
        counts = [-(-tensor.shape[axis] // size) for axis, size, _ in tiled]
        shape = list(tensor.shape)
        for axis, size, halo in tiled:
            shape[axis] = size + 2 * halo
        self.stored_value(tensor, [axis for axis in axes if shape[axis] != tensor.shape[axis]])
        output = tensor.reshaped((math.prod(counts), *shape))

        table = np.empty((len(Axis._fields), output.shape[0], rank), np.int64)
        table[...] = np.array(whole.axes, np.int64).reshape(rank, len(Axis._fields)).T[:, None]
        table[_SIZE] = shape
        for (axis, size, _), places in zip(tiled, np.indices(counts), strict=True):
            table[_BEFORE, :, axis] -= size * places.ravel()
        return Stack(output, BatchPlan(whole.width, whole.mode, whole.fill, table, whole.channel_axis))

    def origins(self, shape: Sequence[int]) -> Array:
        """Where each tile's first element, halo included, lies in the tensor, with a column for each of `axes`."""
        tiled = self._tiled(len(shape))
        starts = [np.arange(0, shape[axis], size) - halo for axis, size, halo in sorted(tiled)]
        by_axis = dict(zip(sorted(tiled), np.meshgrid(*starts, indexing="ij"), strict=True))
        origins = np.empty((math.prod(map(len, starts)), len(tiled)), np.int64)
        for column, each in enumerate(tiled):
            origins[:, column] = by_axis[each].ravel()
        return origins

    def tiling(self, shape: Sequence[int], origins: Any) -> Tiling:
        """Its axes are as they were given, so that negative ones still hold after a model has added an axis."""
        tiled = self._tiled(len(shape))
        axes = list(range(len(shape)) if self.axes is None else self.axes)
        sizes, halos = [size for _, size, _ in tiled], [halo for _, _, halo in tiled]
        return Tiling([shape[axis] for axis in axes], axes, sizes, halos, origins, len(shape))

    def _tiled(self, rank: int) -> list[tuple[int, int, int]]:
        """Each of `axes`, with its size and its halo."""
        axes = self.chosen_axes(rank)
        sizes, halos = for_each_axis(self.size, len(axes), "size"), for_each_axis(self.halo, len(axes), "halo")
        return list(zip(axes, sizes, halos, strict=True))


def _refuse_tiling_channels(shape: Sequence[int], size: int) -> None:
    """An axis that is so much shorter than a tile is most likely one of channels, or a batch's."""
    for axis, length in enumerate(shape):
        if length and (size >= 16 * length or (length <= 4 and size > length)):
            raise InvalidRequest(
                f"without axes every axis is tiled, and axis {axis} of shape {list(shape)} would be padded from "
                f"{length} to a tile's {size}; give axes, such as [0, 1] for a picture with its channels last or "
                "[-2, -1] for one with them first, or a size for each axis",
                "axes",
            )


class Region(NamedTuple):
    """Tiles of which equally much is kept, and where that goes. Both are indexed as `[count, length]` on each axis."""

    tiles: tuple[slice, ...]
    output: tuple[slice, ...]
    split_shape: tuple[int, ...]


class Seam(NamedTuple):
    """One axis of the joined output."""

    length: int
    tiles: int
    step: int
    halo: int

    @property
    def tile_length(self) -> int:
        return self.step + 2 * self.halo

    @property
    def steps_in_a_tile(self) -> int:
        return -(-self.tile_length // self.step)

    def weights(self, is_linear: bool) -> Array:
        """The weights of a tile's elements in a blend: all 1, or a ramp from each edge across the overlap."""
        if not (is_linear and self.halo):
            return np.ones(self.tile_length)
        from_start = np.arange(self.tile_length) + 0.5
        return np.minimum(np.minimum(from_start, from_start[::-1]), 2 * self.halo)  # type: ignore[no-any-return]

    def total_weights(self, is_linear: bool) -> Array:
        """For each element of the output, the sum of its weights in the tiles that cover it."""
        places = np.arange(self.tiles)[:, None] * self.step + np.arange(self.tile_length)
        totals = np.bincount(places.ravel(), np.tile(self.weights(is_linear), self.tiles))
        return totals[self.halo : self.halo + self.length]


def _read_blend(value: Any) -> bool | str:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and value.strip().lower() == "linear":
        return "linear"
    raise ValueError('must be True, for the mean of the tiles that cover an element, "linear" or False')


class UntileRequest(Schema):
    shape: Annotated[Axes, at_least(0)]
    halo: Annotated[PerAxis, at_least(0)] = 0
    axes: Axes | None = None
    scale: Scales = Fraction(1)
    blend: Annotated[bool | str, read_as(_read_blend, bool | str)] = False

    @classmethod
    def for_tiling(cls, tiling: Tiling, tiles_shape: Sequence[int], fields: dict[str, Any]) -> "UntileRequest":
        """The tiles' lengths show whether a model used the halos up. `axes` says where the axes are now."""
        if "halo" in fields:
            raise InvalidRequest("a tiling has its own halo, so leave halo out", "halo")
        request = cls.parse({"axes": tiling.axes, **fields, "shape": tiling.shape})
        lengths = tiles_shape[1:]
        axes = resolve_axes(request.axes, len(lengths))
        if not np.array_equal(np.argsort(axes), np.argsort(resolve_axes(tiling.axes, tiling.rank))):
            raise InvalidRequest(
                f"axes {request.axes} must be as many as the tiling's {tiling.axes}, and in their order", "axes"
            )
        halos = []
        scales = for_each_axis(request.scale, len(axes), "scale")
        for axis, size, halo, scale in zip(axes, tiling.size, tiling.halo, scales, strict=True):
            if lengths[axis] not in ((size + 2 * halo) * scale, size * scale):
                raise InvalidRequest(
                    f"axis {axis} of a tile of shape {list(lengths)} has length {lengths[axis]}, but at scale {scale} "
                    f"the tiling gives {(size + 2 * halo) * scale}, or {size * scale} without the halo; "
                    "give scale if a model resized the tiles, or axes if it moved their axes",
                    "tiles",
                )
            halos.append(0 if lengths[axis] == size * scale else halo)
        if tiles_shape and tiles_shape[0] != len(tiling.origins):
            raise InvalidRequest(f"the tiling has {len(tiling.origins)} tiles, but there are {tiles_shape[0]}", "tiles")
        return request.model_copy(update={"halo": halos})

    def seams(self, tiles_shape: Sequence[int]) -> list[Seam]:
        """A seam for every axis of a tile. An axis that is not tiled has one tile and no halo."""
        if not tiles_shape:
            raise InvalidRequest("tiles has rank 0, but needs a first axis that counts them", "tiles")
        count, *lengths = tiles_shape
        axes = resolve_axes(self.axes, len(lengths))
        given = [for_each_axis(getattr(self, name), len(axes), name) for name in ("shape", "halo", "scale")]
        seams = [Seam(length, 1, length, 0) for length in lengths]
        for axis, length, halo, scale in zip(axes, *given, strict=True):
            if not scale or lengths[axis] % scale:
                raise InvalidRequest(
                    f"axis {axis} of a tile has length {lengths[axis]}, which is no multiple of scale {scale}", "scale"
                )
            if (size := lengths[axis] // scale - 2 * halo) <= 0:
                raise InvalidRequest(
                    f"a halo of {halo} at scale {scale} leaves nothing of a tile's {lengths[axis]} on axis {axis}",
                    "halo",
                )
            if halo * scale % 1:  # The tile's length is whole, so the size is whole if the halo is.
                raise InvalidRequest(
                    f"scale {scale} must make the size and the halo whole, but on axis {axis} they are "
                    f"{size * scale} and {halo * scale}",
                    "scale",
                )
            seams[axis] = Seam(math.ceil(length * scale), -(-length // size), int(size * scale), int(halo * scale))
        if (needed := math.prod(seam.tiles for seam in seams)) != count:
            raise InvalidRequest(
                f"shape {self.shape} takes {needed} tiles of {lengths} with halo {self.halo} and scale {self.scale}, "
                f"but there are {count}",
                "shape",
            )
        return seams


def regions(seams: Sequence[Seam]) -> Iterator[Region]:
    """A few copies join all the tiles: one for each choice of a part on every axis."""
    return _combine(map(_parts, seams))


def overlapping_regions(seams: Sequence[Seam]) -> Iterator[Region]:
    """Whole tiles, a step's length at a time, for an output that is indexed as `[step, length]` on each axis too.

    That output begins where the first tile's halo does.
    """
    return _combine(map(_overlapping_parts, seams))


def _combine(parts: Iterable[Iterator[Region]]) -> Iterator[Region]:
    for choice in product(*parts):
        tiles = tuple(index for part in choice for index in part.tiles)
        output = tuple(index for part in choice for index in part.output)
        yield Region(tiles, output, tuple(length for part in choice for length in part.split_shape))


def _parts(seam: Seam) -> Iterator[Region]:
    """On one axis, the whole tiles are one part and the last, which overhangs, is another."""
    whole, rest = divmod(seam.length, seam.step or 1)
    for first, count, kept in ((0, whole, seam.step), (whole, 1, rest)):
        if count and kept:
            start = first * seam.step
            tiles = slice(first, first + count), slice(seam.halo, seam.halo + kept)
            yield Region(tiles, (slice(start, start + count * kept),), (count, kept))


def _overlapping_parts(seam: Seam) -> Iterator[Region]:
    for index in range(seam.steps_in_a_tile):
        start = index * seam.step
        kept = min(seam.step, seam.tile_length - start)
        tiles = slice(None), slice(start, start + kept)
        yield Region(tiles, (slice(index, index + seam.tiles), slice(kept)), (seam.tiles, kept))
