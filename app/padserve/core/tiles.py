"""A tensor as overlapping windows, and the way back."""

import math
from collections.abc import Iterable, Iterator, Sequence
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
from padserve.core.schema import MAX_RANK, Axes, Boolean, PerAxis, Schema, at_least, for_each_axis, resolve_axes
from padserve.core.steps import apply_layer
from padserve.errors import InvalidRequest

_BEFORE, _SIZE = Axis._fields.index("before"), Axis._fields.index("size")
_SUSPECT_GROWTH = 16


class Tiling(Border):
    size: Annotated[PerAxis, at_least(1)]
    halo: Annotated[PerAxis, at_least(0)] = 0

    def apply(self, tensor: Descriptor) -> Stack:
        """Each tile's plan is that of the one whole pad, cropped to the tile. So mirrors see the whole tensor."""
        rank = len(tensor.shape)
        if rank >= MAX_RANK:
            raise InvalidRequest(f"the tensor has rank {rank}; tiles allow {MAX_RANK - 1} at most", "tensor")
        if self.fit is not None:
            raise InvalidRequest("tiles take size, not fit", "fit")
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

    def doubt(self, shape: Sequence[int]) -> str | None:
        """What to tell someone who seems to have forgotten `axes`, and so tiles a picture's channels too."""
        for axis, size, _ in self._tiled(len(shape)) if self.axes is None else []:
            if 0 < shape[axis] * _SUSPECT_GROWTH <= size:
                return (
                    f"axis {axis} of shape {list(shape)} has length {shape[axis]}, and is padded to a tile's {size}; "
                    "pass axes to say which axes to tile"
                )
        return None

    def _tiled(self, rank: int) -> list[tuple[int, int, int]]:
        """Each of `axes`, with its size and its halo."""
        axes = self.chosen_axes(rank)
        sizes, halos = for_each_axis(self.size, len(axes), "size"), for_each_axis(self.halo, len(axes), "halo")
        return list(zip(axes, sizes, halos, strict=True))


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

    def coverage(self) -> Array:
        """How many tiles, with their halos, cover each element."""
        starts, elements = np.arange(self.tiles) * self.step - self.halo, np.arange(self.length)
        begun = np.searchsorted(starts, elements, "right")
        return begun - np.searchsorted(starts + self.tile_length, elements, "right")


class Untiling(Schema):
    shape: Annotated[Axes, at_least(0)]
    halo: Annotated[PerAxis, at_least(0)] = 0
    axes: Axes | None = None
    scale: Scales = Fraction(1)
    blend: Boolean = False

    def seams(self, tiles_shape: Sequence[int]) -> list[Seam]:
        """For every axis of a tile. One that is not tiled has one tile and no halo."""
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
