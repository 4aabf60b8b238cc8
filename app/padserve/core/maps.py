"""Samples masks, depth and logits, which cover a canvas, at the pixels of the picture."""

from typing import Any, NamedTuple

import numpy as np

from padserve import _native
from padserve.core.dtypes import Array, dtype_name
from padserve.core.predictions import Predictions
from padserve.core.schema import read_integers, resolve_axes
from padserve.errors import InvalidRequest

_HELD_BY_FLOAT64 = ("float64", "int32", "uint32", "int64", "uint64")
_MOST_STRIDE_RATIO = 4


class Placed(NamedTuple):
    """One axis of a placement."""

    side: int
    scaled: int
    before: int
    canvas: int

    def as_slice(self, length: int) -> slice | None:
        """The slice of a map of this length that is the picture's pixels, or None if the map must be resampled."""
        is_one_to_one = self.side == self.scaled and self.canvas == length and 0 <= self.before <= length - self.side
        return slice(self.before, self.before + self.side) if is_one_to_one else None

    def centres(self, length: int) -> Array:
        """Each pixel's centre, in a map of this length. A single division keeps one on an edge exactly there."""
        first, step = (self.scaled + 2 * self.side * self.before) * length, 2 * self.scaled * length
        numerators = np.arange(first, first + step * (self.side - 0.5), step, dtype=np.float64)
        return numerators / (2 * self.side * self.canvas)


def sample_maps(given: Predictions, down: Placed, across: Placed, is_nearest: bool, axes: Any) -> Any:
    y = given.array
    covering = _covering_axes(tuple(y.shape), (down.canvas, across.canvas), axes)
    if covering == [y.ndim - 2, y.ndim - 1]:
        return given.give_back(_sample_last_axes(given, y, down, across, is_nearest))
    order = [axis for axis in range(y.ndim) if axis not in covering] + covering
    result = _sample_last_axes(given, given.permute(y, order), down, across, is_nearest)
    return given.give_back(given.permute(result, [order.index(axis) for axis in range(y.ndim)]))


def _covering_axes(shape: tuple[int, ...], canvas: tuple[int, int], axes: Any) -> list[int]:
    """The axes along the canvas's height and width, counted from the start."""
    if len(shape) < 2 or (axes is None and 0 in shape[-2:]):
        raise InvalidRequest(f"y must have two last axes that cover the canvas, not the shape {list(shape)}", "y")
    if axes is None:
        down, across = canvas[0] * shape[-1], canvas[1] * shape[-2]  # The two strides, over one denominator.
        if max(down, across) > _MOST_STRIDE_RATIO * min(down, across):
            raise InvalidRequest(
                f"the last two axes of y, {list(shape)}, are out of proportion to the canvas, {list(canvas)}; "
                "name those along its height and width, such as axes=(-3, -2) for channels last",
                "axes",
            )
        return [len(shape) - 2, len(shape) - 1]
    try:
        height_axis, width_axis = read_integers(axes)
    except ValueError:
        raise InvalidRequest("axes must be two numbers: y's axes along the canvas's height and width", "axes") from None
    covering = list(resolve_axes([height_axis, width_axis], len(shape)))
    if not all(shape[axis] for axis in covering):
        raise InvalidRequest(f"y, of shape {list(shape)}, is empty along axes {covering}", "y")
    return covering


def _sample_last_axes(given: Predictions, y: Any, down: Placed, across: Placed, is_nearest: bool) -> Any:
    if (rows := down.as_slice(y.shape[-2])) and (columns := across.as_slice(y.shape[-1])):
        return given.convert(y[..., rows, columns], given.dtype)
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
    return result


def _sample_on_device(given: Predictions, y: Any, centres: tuple[Array, Array], is_nearest: bool) -> Any:
    """Samples with the array library's own indexing, so gradients flow too."""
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
