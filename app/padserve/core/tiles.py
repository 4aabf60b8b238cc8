"""A tensor as overlapping windows, and the way back."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Annotated, Any, NamedTuple

import numpy as np

from padserve.core.batch import Stack
from padserve.core.descriptor import Descriptor
from padserve.core.layer import Border, LayerFields
from padserve.core.plan import Axis, BatchPlan
from padserve.core.schema import MAX_RANK, Axes, PerAxis, Schema, at_least, for_each_axis, resolve_axes
from padserve.core.steps import apply_layer
from padserve.errors import InvalidRequest

_BEFORE, _SIZE = Axis._fields.index("before"), Axis._fields.index("size")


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
        axes = list(self.chosen_axes(rank))
        sizes, halos = (for_each_axis(getattr(self, name), len(axes), name) for name in ("size", "halo"))
        tiled = sorted(zip(axes, sizes, halos, strict=True))
        pairs = [[halo, halo + -tensor.shape[axis] % size] for axis, size, halo in tiled]
        border: dict[str, Any] = {name: getattr(self, name) for name in Border.model_fields}
        border |= {"paddings": pairs, "axes": sorted(axes)}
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


class Untiling(Schema):
    shape: Annotated[Axes, at_least(0)]
    halo: Annotated[PerAxis, at_least(0)] = 0
    axes: Axes | None = None
    scale: Annotated[PerAxis, at_least(1)] = 1

    def seams(self, tiles_shape: Sequence[int]) -> list[Seam]:
        """For every axis of a tile. One that is not tiled has one tile and no halo."""
        if not tiles_shape:
            raise InvalidRequest("tiles has rank 0, but needs a first axis that counts them", "tiles")
        count, *lengths = tiles_shape
        axes = resolve_axes(self.axes, len(lengths))
        given = [for_each_axis(getattr(self, name), len(axes), name) for name in ("shape", "halo", "scale")]
        seams = [Seam(length, 1, length, 0) for length in lengths]
        for axis, length, halo, scale in zip(axes, *given, strict=True):
            if lengths[axis] % scale:
                raise InvalidRequest(
                    f"axis {axis} of a tile has length {lengths[axis]}, which is no multiple of scale {scale}", "scale"
                )
            if (size := lengths[axis] // scale - 2 * halo) <= 0:
                raise InvalidRequest(
                    f"a halo of {halo} at scale {scale} leaves nothing of a tile's {lengths[axis]} on axis {axis}",
                    "halo",
                )
            seams[axis] = Seam(length * scale, -(-length // size), size * scale, halo * scale)
        if (needed := math.prod(seam.tiles for seam in seams)) != count:
            raise InvalidRequest(
                f"shape {self.shape} takes {needed} tiles of {lengths} with halo {self.halo} and scale {self.scale}, "
                f"but there are {count}",
                "shape",
            )
        return seams


def regions(seams: Sequence[Seam]) -> Iterator[Region]:
    """A few copies join all the tiles: one for each choice of a part on every axis."""
    for choice in product(*map(_parts, seams)):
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
