"""Samples masks, depth and logits, which cover a canvas, at the pixels of the picture."""

from typing import Any, NamedTuple

import numpy as np

from padserve import _native
from padserve.core.dtypes import Array, dtype_name
from padserve.core.predictions import Predictions
from padserve.errors import InvalidRequest

_HELD_BY_FLOAT64 = ("float64", "int32", "uint32", "int64", "uint64")


class Placed(NamedTuple):
    """One axis of a placement."""

    side: int
    scaled: int
    before: int
    canvas: int

    def as_slice(self, length: int) -> slice | None:
        """If the pixels are just some of the elements of a map of this length."""
        is_one_to_one = self.side == self.scaled and self.canvas == length and 0 <= self.before <= length - self.side
        return slice(self.before, self.before + self.side) if is_one_to_one else None

    def centres(self, length: int) -> Array:
        """Each pixel's, in a map of this length. With a single division, one that lies on an edge is exactly there."""
        first, step = (self.scaled + 2 * self.side * self.before) * length, 2 * self.scaled * length
        numerators = np.arange(first, first + step * (self.side - 0.5), step, dtype=np.float64)
        return numerators / (2 * self.side * self.canvas)


def sample_maps(given: Predictions, down: Placed, across: Placed, is_nearest: bool) -> Any:
    y = given.array
    if y.ndim < 2 or 0 in y.shape[-2:]:
        raise InvalidRequest(f"y must have two last axes that cover the canvas, not the shape {list(y.shape)}", "y")
    if (rows := down.as_slice(y.shape[-2])) and (columns := across.as_slice(y.shape[-1])):
        return given.give_back(given.convert(y[..., rows, columns], given.dtype))
    centres = down.centres(y.shape[-2]), across.centres(y.shape[-1])
    working = "float64" if given.dtype in _HELD_BY_FLOAT64 else "float32"
    kernel_takes_it = given.dtype == "uint8" and given.on_host(y) is not None
    if not (is_nearest or kernel_takes_it or given.dtype == working):
        y = given.convert(y, working)
    if (host := given.on_host(y)) is None:
        result = _sample_on_device(given, y, centres, is_nearest)
    else:
        out = np.empty((*y.shape[:-2], down.side, across.side), host.dtype)
        _native.sample_maps(
            host if host.flags.c_contiguous and host.flags.aligned else host.copy(), *centres, is_nearest, out
        )
        result = given.from_host(out)
    if result.dtype != given.array.dtype:
        result = given.convert(result if given.is_float else result.round(), given.dtype)
    return given.give_back(result)


def _sample_on_device(given: Predictions, y: Any, centres: tuple[Array, Array], is_nearest: bool) -> Any:
    """With the library's own indexing, so gradients flow too."""
    spans = [slice(*np.searchsorted(each, [0, length])) for each, length in zip(centres, y.shape[-2:], strict=True)]
    for axis in (-1, -2):
        y = _sample_axis(given, y, axis, centres[axis][spans[axis]], is_nearest)
    shape = (*y.shape[:-2], *map(len, centres))
    if tuple(y.shape) == shape:
        return y
    whole = given.zeros(shape, y.dtype)
    whole[..., spans[0], spans[1]] = y
    return whole


def _sample_axis(given: Predictions, y: Any, axis: int, centres: Array, is_nearest: bool) -> Any:
    def take(indices: Array) -> Any:
        there = given.from_host(indices.astype(np.int64))
        return y[..., there] if axis == -1 else y[..., there, :]

    if is_nearest:
        return take(centres)
    positions = (centres - 0.5).clip(0, y.shape[axis] - 1)
    # A sample with no neighbour is taken half and half, since 0 times an infinite logit would be NaN.
    weights = np.where(positions % 1 > 0, positions % 1, 0.5).astype(dtype_name(y.dtype))
    there = given.from_host(weights if axis == -1 else weights[:, None])
    return take(positions) * (1 - there) + take(np.ceil(positions)) * there
