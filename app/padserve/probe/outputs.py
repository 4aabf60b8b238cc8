"""Finds what the length of each output follows, and so how it is cut."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from padserve.gateway.tables import FORMULA_KEYS, Formula
from padserve.probe.cases import Cases
from padserve.probe.recipe import STYLES, Dimension

_PLAIN = Formula(1, 0, 1)
_Points = Mapping[int, int]
"""An output's length, for each of its input's."""
_LARGEST_STRIDE, _LARGEST_FRACTION, _MOST_STEPS = 8192, 512, 48
_MOST_RATIOS, _OFFSETS = 8, 5


class Follows(NamedTuple):
    """What the length of an output's axis follows. With none of these fields, nothing explains it."""

    dimension: Dimension | None = None
    formula: Formula | None = None
    length: str | None = None
    """Another output, which has its length."""


Shapes = dict[str, dict[int, Follows]]
"""For each output, its axes that vary."""


class UncuttableError(Exception):
    """No file can say how to cut an output. Its message says why."""


def survey(cases: Cases) -> None:
    """Asks for enough lengths and kinds of content to see which outputs vary with which."""
    for style in STYLES:
        cases.make({}, 1, style)
    for each in cases.recipe.dimensions:
        beside = each.taken.index(each.near(each.usual)) - 1
        for length in dict.fromkeys([each.taken[0], each.taken[beside], each.near(2.3 * each.usual), each.taken[-1]]):
            cases.make({each: length}, 1, "plain")


def find_shapes(cases: Cases) -> Shapes:
    """What each output's varying axes follow, from the cases so far and as many more as the formulas need."""
    shapes: Shapes = {}
    for name in cases.seen[0].shapes:
        by_axis = zip(*(sighting.shapes[name] for sighting in cases.seen if name in sighting.shapes), strict=False)
        varying = [axis for axis, sizes in enumerate(by_axis) if axis and len(set(sizes)) > 1]
        if varying:
            shapes[name] = {axis: _follows(cases, name, axis) for axis in varying}
    return shapes


def _follows(cases: Cases, name: str, axis: int) -> Follows:
    found = Follows()
    for dimension in cases.recipe.dimensions:
        pairs = {(each.lengths[dimension], each.shapes[name][axis]) for each in cases.seen if name in each.shapes}
        if len(points := dict(pairs)) == len(pairs):
            measure = partial(_measure, cases, dimension, name, axis)
            found = Follows(dimension, find_formula(points, dimension.taken, measure))
            if found.formula:
                return found
    for other in cases.seen[0].counts:
        if all(each.counts.get(other) == each.shapes[name][axis] for each in cases.seen if name in each.shapes):
            return Follows(length=other)
    return found


def _measure(cases: Cases, dimension: Dimension, name: str, axis: int, length: int) -> int | None:
    case = cases.make({dimension: length}, 1, "plain")
    return case and case.answer.outputs[name].shape[axis]


def output_tables(shapes: Shapes, ragged: Mapping[str, Mapping[int, Dimension]]) -> dict[str, dict[str, Any]]:
    """The `[outputs]` tables of a file that pads these axes of these inputs. Raises `UncuttableError`."""
    padded, tables = {dimension for axes in ragged.values() for dimension in axes.values()}, {}
    for name, all_axes in shapes.items():
        axes = {axis: each for axis, each in all_axes.items() if each.dimension is None or each.dimension in padded}
        if len(axes) == 1 and (length := next(iter(axes.values())).length):
            tables[name] = {"length": length, "axes": list(axes)}
        elif axes:
            tables[name] = _unpadding(name, axes, ragged)
    return tables


def _unpadding(name: str, axes: dict[int, Follows], ragged: Mapping[str, Mapping[int, Dimension]]) -> dict[str, Any]:
    for axis, each in axes.items():
        if each.formula is None:
            raise UncuttableError(
                f"the length of {name} on axis {axis} follows no formula of one input's length, "
                "as with generated text or speech, and no other output gives it"
            )
    for source, own in ragged.items():
        if order := _in_order_of(list(own.values()), axes):
            table: dict[str, Any] = {"unpad": source} | ({} if order == list(own) else {"axes": order})
            by_key = zip(*(axes[axis].formula or _PLAIN for axis in order), strict=True)
            for key, default, terms in zip(FORMULA_KEYS, _PLAIN, by_key, strict=True):
                if set(terms) != {default}:
                    table[key] = terms[0] if len(set(terms)) == 1 else list(terms)
            return table
    if len(axes) > 1:
        raise UncuttableError(
            f"{name} is ragged twice, on the axes {list(axes)}, as an attention map is, "
            "and a file cuts an output only on as many axes as one input is ragged on"
        )
    raise UncuttableError(f"{name} follows only some of an input's ragged axes, and a file cuts on all of them")


def _in_order_of(dimensions: Sequence[Dimension], axes: Mapping[int, Follows]) -> list[int] | None:
    """The output's axes, one for each of the dimensions."""
    left, order = dict(axes), []
    for dimension in dimensions:
        if (axis := next((axis for axis, each in left.items() if each.dimension is dimension), None)) is None:
            return None
        order.append(axis)
        del left[axis]
    return None if left else order


def find_formula(points: _Points, taken: Sequence[int], measure: Callable[[int], int | None]) -> Formula | None:
    """Asks for the lengths that tell the candidates apart, until one is left. None if no formula fits.

    `taken` are the input's possible lengths, and `measure` gives the output's for one of them.
    """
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
    """Some formulas that fit. The first has the least stride, and the offset that keeps the most of an output."""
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
    """The length on which the candidates disagree the most, if they do on any."""
    lengths, (factors, offsets, strides) = np.asarray(taken), np.array(list(set(candidates))).T[..., None]
    spread = np.maximum((lengths * factors + offsets) // strides, 0).std(axis=0)
    return int(lengths[spread.argmax()]) if spread.any() else None
