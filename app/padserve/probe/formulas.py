"""Finds the exact formula of an output's length, by asking for the lengths that tell the candidates apart."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from padserve.gateway.tables import Formula

_Points = Mapping[int, int]
"""An output's length, for each of its input's."""
_LARGEST_STRIDE, _LARGEST_FRACTION, _MOST_STEPS = 8192, 512, 48
_MOST_RATIOS, _OFFSETS = 8, 5


def find_formula(points: _Points, taken: Sequence[int], measure: Callable[[int], int | None]) -> Formula | None:
    """None if no formula fits. `taken` are the input's possible lengths, and `measure` asks for one of them."""
    points = dict(points)
    for _ in range(_MOST_STEPS):
        if not (candidates := _candidates(points)):
            break
        formula = candidates[0]
        length = _next_step(points, taken, formula) or _most_disputed(taken, candidates)
        if length is None or (size := measure(length)) is None:
            return formula
        points[length] = size
    return None


def _candidates(points: _Points) -> list[Formula]:
    """Some that fit, beginning with the least stride and its greatest offset, which keeps the most of an output."""
    lengths, sizes = np.array(sorted(points.items())).T
    first = min(np.count_nonzero(sizes == 0), len(sizes) - 2)
    slope = (sizes[-1] - sizes[first]) / (lengths[-1] - lengths[first])
    strides = np.repeat(np.arange(1, _LARGEST_STRIDE + 1), 2)
    factors = np.maximum(np.floor(strides * slope).astype(np.int64) + np.tile([0, 1], _LARGEST_STRIDE), 1)
    floors = np.outer(strides, sizes) - np.outer(factors, lengths)
    least, most = floors[:, sizes > 0].max(axis=1), floors.min(axis=1) + strides - 1
    fits = (least <= most) & (np.minimum(factors, strides) <= _LARGEST_FRACTION)
    places = np.flatnonzero(fits)[:_MOST_RATIOS]
    if len(places) and 1 in (factors[places[0]], strides[places[0]]):
        places = places[:1]  # Only a resampler's ratio, such as 160 / 441, has close rivals that are as likely.
    return [
        Formula(int(factors[place]), offset, int(strides[place]))
        for place in places
        for offset in np.linspace(most[place], least[place], _OFFSETS).round().astype(int).tolist()
    ]


def _next_step(points: _Points, taken: Sequence[int], formula: Formula) -> int | None:
    """Bisects for the very length at which the output first grows, and for the one at which it last does."""
    rises = [(low, high) for low, high in pairwise(sorted(points)) if points[low] != points[high]]
    if formula.stride == 1 and any(bisect_left(taken, high) - bisect_left(taken, low) == 1 for low, high in rises):
        return None
    for low, high in (rises[0], rises[-1]):
        start, stop = bisect_left(taken, low), bisect_left(taken, high)
        if stop - start > 1:
            rise = points[high] - points[low]
            # Where the output rises many times between the two, one rise lies close to the outer of them.
            step = max(min((stop - start) // 2, 2 * (stop - start) // abs(rise)), 1)
            return taken[start + step if low == rises[0][0] else stop - step]
    return None


def _most_disputed(taken: Sequence[int], candidates: Sequence[Formula]) -> int | None:
    """The length on which they disagree the most, if they do on any."""
    lengths, (factors, offsets, strides) = np.asarray(taken), np.array(list(set(candidates))).T[..., None]
    spread = np.maximum((lengths * factors + offsets) // strides, 0).std(axis=0)
    return int(lengths[spread.argmax()]) if spread.any() else None
