"""The rows that go in a trial's batch, taken from clients' requests. No I/O."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import islice

import numpy as np

from padserve.gateway.batch import Answer
from padserve.gateway.proof import Lengths, Scale
from padserve.gateway.request import RequestPlanner, Sample
from padserve.gateway.rule import Rule
from padserve.gateway.splitting import Rows, Splitter
from padserve.gateway.tables import Formula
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


def cropped_row(rule: Rule, sample: Sample, lengths: dict[str, list[int]]) -> Sample:
    """The first row, cut to at most these lengths."""
    own = _lengths_of(rule, sample)
    return _resized_row(rule, sample, {name: list(map(min, own[name], limits)) for name, limits in lengths.items()})


def lopsided_rows(rule: Rule, rows: Sequence[Sample], lengths: dict[str, list[int]]) -> list[Sample]:
    """For each ragged axis, a row that is as short there as any of these, and has the full lengths on the other axes.

    Where a model joins two axes and keeps the start, padding one pushes out the end of the other, if that is long.
    """
    own = [_lengths_of(rule, row) for row in rows]
    # Inputs that have always been as long as each other may have to be, so they count as one.
    groups: dict[tuple[int, int, Lengths], list[str]] = {}
    for name, full_lengths in lengths.items():
        for place, full in enumerate(full_lengths):
            groups.setdefault((place, full, tuple(each[name][place] for each in own)), []).append(name)
    lopsided = []
    sizes = [math.prod(length for lengths_of_input in each.values() for length in lengths_of_input) for each in own]
    for (place, full, seen), names in groups.items():
        if len(groups) > 1 and min(seen) < full:
            wanted = {name: list(full_lengths) for name, full_lengths in lengths.items()}
            for name in names:
                wanted[name][place] = min(seen)
            # The longest on the other axes is repeated least, so the loss of its end shows best.
            longest = max(range(len(rows)), key=lambda index: sizes[index] / max(seen[index], 1) ** len(names))
            lopsided.append(_resized_row(rule, rows[longest], wanted))
    return lopsided


def _lengths_of(rule: Rule, sample: Sample) -> dict[str, list[int]]:
    ragged = {name: array for name, array in sample.inputs.items() if name in rule.ragged}
    return {name: [array.shape[axis] for axis in rule.ragged[name].changed_axes] for name, array in ragged.items()}


def _resized_row(rule: Rule, sample: Sample, lengths: dict[str, list[int]]) -> Sample:
    """The first row, cut or repeated to these lengths. The gateway makes its mask and the like anew."""
    inputs = {name: array[:1].copy() for name, array in sample.inputs.items() if name not in rule.made_inputs}
    for name, own_lengths in lengths.items():
        for axis, length in zip(rule.ragged[name].changed_axes, own_lengths, strict=True):
            if inputs[name].shape[axis]:
                inputs[name] = inputs[name].take(np.arange(length), axis, mode="wrap")
    return sample._replace(inputs=inputs)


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
