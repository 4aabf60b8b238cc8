"""The rows that go in a trial's batch, taken from clients' requests. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice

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
    """The first row, cut to at most these lengths. The gateway makes its mask and the like anew."""
    inputs = {name: array[:1] for name, array in sample.inputs.items() if name not in rule.made_inputs}
    for name, limits in lengths.items():
        index = [slice(None)] * inputs[name].ndim
        for axis, limit in zip(rule.ragged[name].changed_axes, limits, strict=True):
            index[axis] = slice(limit)
        inputs[name] = inputs[name][tuple(index)]
    return sample._replace(inputs={name: array.copy() for name, array in inputs.items()})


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
