"""Finds what the length of each output follows, and so how it is cut."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from padserve.gateway.tables import FORMULA_KEYS, Formula
from padserve.probe.cases import Cases
from padserve.probe.formulas import find_formula
from padserve.probe.recipe import Dimension
from padserve.probe.values import STYLES

_PLAIN = Formula(1, 0, 1)


class Follows(NamedTuple):
    """Of an output's axis whose length varies. With none of these, nothing explains it."""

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
    """From all cases so far, and as many more as the formulas need."""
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
    return case and case.answer[name].shape[axis]


def output_tables(shapes: Shapes, ragged: Mapping[str, Mapping[int, Dimension]]) -> dict[str, dict[str, Any]]:
    """For a file that pads these axes of these inputs. Raises `UncuttableError`."""
    padded, tables = {dimension for axes in ragged.values() for dimension in axes.values()}, {}
    for name, all_axes in shapes.items():
        axes = {axis: each for axis, each in all_axes.items() if each.dimension is None or each.dimension in padded}
        if len(axes) == 1 and (length := next(iter(axes.values())).length):
            tables[name] = {"length": length, "axes": list(axes)}
        elif axes and padded:
            tables[name] = _unpadding(name, axes, ragged)
    return tables


def _unpadding(name: str, axes: dict[int, Follows], ragged: Mapping[str, Mapping[int, Dimension]]) -> dict[str, Any]:
    for axis, each in axes.items():
        if each.formula is None:
            raise UncuttableError(
                f"the length of {name} on axis {axis} follows no formula of one input's length, "
                "and no other output gives it"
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
