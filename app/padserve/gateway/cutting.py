"""What each request keeps of one axis of a batch's output."""

from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import UpstreamFailed
from padserve.gateway.tables import Formula


class ShapeError(UpstreamFailed):
    """A reply's outputs are not those that its batch should have."""


class CutError(ShapeError):
    """An output does not have the shape that the model's file says it has."""


class RowsError(ShapeError):
    """An output has another number of rows than the batch that was sent."""


class Border(NamedTuple):
    """Along one axis of a batch's input, with an entry for each request."""

    size: int
    before: Array
    after: Array


def in_proportion(border: Border, length: int) -> list[slice]:
    """As `unpad` cuts, with the output's length over the input's as the scale."""
    size = border.size or 1
    starts, stops = border.before * length // size, length - border.after * length // size
    return list(map(slice, starts.tolist(), stops.tolist()))


def by_formula(border: Border, formula: Formula, align: str) -> list[slice]:
    size, before, after = border
    length = formula.of(size)
    kept = np.maximum(((size - before - after) * formula.factor + formula.offset) // formula.stride, 0)
    starts = length - kept
    if align != "end":
        starts = np.minimum(before * formula.factor // formula.stride, starts)
    return list(map(slice, starts.tolist(), (starts + kept).tolist()))
