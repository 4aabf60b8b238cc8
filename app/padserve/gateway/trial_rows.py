"""The rows that go in a trial's batch, taken from clients' requests. No I/O."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import islice

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.batch import Answer
from padserve.gateway.proof import Lengths, Scale
from padserve.gateway.request import RequestPlanner, Sample
from padserve.gateway.rule import Rule
from padserve.gateway.splitting import Rows, Splitter
from padserve.gateway.tables import MADE_KEYS, Formula
from padserve.gateway.trials import Outcome


def by_input(rule: Rule, names: Collection[str], lengths: Lengths) -> dict[str, list[int]]:
    """Shares a span's lengths out to the ragged inputs, of a request that has these inputs."""
    rest = iter(lengths)
    return {name: list(islice(rest, len(table.changed_axes))) for name, table in rule.ragged.items() if name in names}


def shortest_row(planner: RequestPlanner, sample: Sample) -> tuple[Rows, Sample]:
    """The row that `trim` cuts most, else the first. Apart from its fellows, it also shows a model that mixes rows."""
    splitter = Splitter(planner, sample, trims=True)
    row, _ = splitter.extremes(slice(0, splitter.count))
    return row, sample._replace(inputs={name: array[row] for name, array in sample.inputs.items()})


def shrunk_row(rule: Rule, sample: Sample, lengths: dict[str, list[int]]) -> Sample:
    """The first row, shrunk to at most these lengths."""
    own = _lengths_of(rule, sample)
    return _resized_row(rule, sample, {name: list(map(min, own[name], limits)) for name, limits in lengths.items()})


def lopsided_rows(
    rule: Rule, rows: Sequence[Sample], trimmed: Sequence[Sample], lengths: dict[str, list[int]]
) -> list[Sample]:
    """Each row once for each ragged axis: as it was sent there, and stretched to these lengths on the other axes.

    Where a model joins two axes and keeps the start, padding one pushes out the end of the other, if that is long.
    Nothing is cut or mixed, since another input may hold a row's size, or indexes into it. The first row, which is
    padded most, is also stretched backwards: with one end alone, a lost element may be near its neighbour by chance.
    """
    own, lopsided = [_lengths_of(rule, content) for content in trimmed], []
    if len(axes := _independent_axes(rule, own, lengths)) < 2:
        return []
    for place, names in axes:
        for index, step in [*((index, 1) for index in range(len(rows))), (0, -1)]:
            row, content, own_lengths = rows[index], trimmed[index], own[index]
            wanted = {name: list(map(max, own_lengths[name], full)) for name, full in lengths.items()}
            for name in names:
                wanted[name][place] = own_lengths[name][place]
            longer = _resized_row(rule, content, wanted, step)
            longer.inputs.update(_as_sent(rule, row, [name for name in names if wanted[name] == own_lengths[name]]))
            lopsided.append(longer)
    return lopsided


def _independent_axes(
    rule: Rule, own: Sequence[dict[str, list[int]]], lengths: dict[str, list[int]]
) -> list[tuple[int, list[str]]]:
    """Each one's place among its inputs' `axes`, and those inputs.

    Where masks do not tell which inputs belong together, those that are equally long in every row may have to be.
    """
    masks = {name: rule.ragged[rule.leader_of(name)].mask for name in lengths}
    groups: dict[tuple[int, Hashable], list[str]] = {}
    for name, full_lengths in lengths.items():
        for place, full in enumerate(full_lengths):
            together = masks[name] if all(masks.values()) else (full, *[each[name][place] for each in own])
            groups.setdefault((place, together), []).append(name)
    return [(place, names) for (place, _), names in groups.items()]


def _as_sent(rule: Rule, row: Sample, names: Sequence[str]) -> dict[str, Array]:
    """These inputs, with the masks and the like that the client sent for them."""
    made = [getattr(rule.ragged[name], key) for name in names for key in MADE_KEYS]
    return {name: array for name, array in row.inputs.items() if name in names or name in made}


def _lengths_of(rule: Rule, sample: Sample) -> dict[str, list[int]]:
    ragged = {name: array for name, array in sample.inputs.items() if name in rule.ragged}
    return {name: [array.shape[axis] for axis in rule.ragged[name].changed_axes] for name, array in ragged.items()}


def _resized_row(rule: Rule, sample: Sample, lengths: dict[str, list[int]], step: int = 1) -> Sample:
    """The first row's content, shrunk or stretched to these lengths, and backwards if `step` is -1.

    The gateway makes its mask and the like anew.
    """
    inputs = {name: array[:1].copy() for name, array in sample.inputs.items() if name not in rule.made_inputs}
    for name, own_lengths in lengths.items():
        axes, mask = rule.ragged[name].changed_axes, sample.inputs.get(rule.ragged[name].mask or "")
        for axis, length in zip(axes, own_lengths, strict=True):
            is_content = mask[0] if mask is not None and len(axes) == 1 else np.ones(inputs[name].shape[axis])
            inputs[name] = inputs[name].take(_stretched(np.flatnonzero(is_content)[::step], length), axis)
    return sample._replace(inputs=inputs)


def _stretched(places: Array, length: int) -> Array:
    """The first and the last are not repeated, so that a model which loses either end shows it."""
    all_but_last = np.ceil(np.linspace(0, len(places) - 2, max(length - 1, 0))).astype(int)
    return np.append(places[all_but_last], places[-1])


def scales_of(rule: Rule, formulas: Mapping[str, Sequence[Formula]]) -> list[Scale]:
    """From a reply's formulas. An output whose file has a formula is held to that in every batch, and needs none."""
    return [
        Scale(name, axis, formula.stride, formula.factor)
        for name, by_axis in formulas.items()
        if not rule.cuts[name].formulas and rule.cuts[name].source in rule.ragged
        for axis, formula in enumerate(by_axis)
    ]


def row_of_answer(rule: Rule, answer: Answer, row: Rows, padded: Outcome) -> Outcome:
    """One row of a request's answer alone, to compare with that row's answer from a batch."""
    outputs = {name: array[row] for name, array in answer.outputs.items()}
    for name, table in rule.outputs.items():
        if table.length and name in outputs and name in padded.outputs:  # A request keeps what its longest row has.
            index = [slice(None)] * outputs[name].ndim
            [axis] = rule.cut_axes(name)
            index[axis] = slice(padded.outputs[name].shape[axis])
            outputs[name] = outputs[name][tuple(index)]
    return Outcome(outputs, {}, answer.about.all_parameters)
