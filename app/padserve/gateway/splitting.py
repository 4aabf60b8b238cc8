"""A client's request as parts that each fit a batch, and the parts' answers as one. No I/O.

A request is split where it has more rows than a batch takes, and where `trim` leaves its rows with different lengths.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import UpstreamFailed
from padserve.formats.open_inference import InferCall
from padserve.gateway.batch import Answer
from padserve.gateway.request import Borders, Request, RequestPlanner, count_rows
from padserve.gateway.rule import Rule
from padserve.gateway.tables import InputTable


class Run(NamedTuple):
    """Rows that follow one another, and are trimmed alike."""

    start: int
    stop: int
    trimmed: Borders


def find_runs(rule: Rule, inputs: Mapping[str, Array]) -> list[Run]:
    """Empty if there is nothing to trim."""
    count_rows(inputs)
    added = {name: by_row for name in rule.trimmed if (by_row := _added_by_client(rule, name, inputs))}
    runs, start = [], 0
    for pairs, alike in groupby(zip(*added.values(), strict=True)):
        stop = start + len(list(alike))
        runs.append(Run(start, stop, {name: [pair] for name, pair in zip(added, pairs, strict=True)}))
        start = stop
    return runs


def split(
    planner: RequestPlanner, call: InferCall, inputs: dict[str, Array], borders: Borders, runs: Sequence[Run]
) -> list[Request]:
    """`borders` are those of its letterboxes."""
    rule, parts = planner.agreement.rule, []
    for run in runs or [Run(0, count_rows(inputs), {})]:
        own = {name: array[run.start : run.stop] for name, array in inputs.items()}
        for leader, [(before, after)] in run.trimmed.items():
            for name, axis in _trimmed_with(rule, leader, inputs).items():
                kept = slice(before, own[name].shape[axis] - after)
                own[name] = own[name][(*[slice(None)] * (axis % own[name].ndim), kept)]
        step = planner.agreement.limits.most_rows_of(planner.plan(own, call.quantizations).extents)
        for start in range(0, run.stop - run.start, step):
            rows = {name: array[start : start + step] for name, array in own.items()}
            plan = planner.plan(rows, call.quantizations)
            parts.append(Request(plan, call, {**rows, **plan.made}, {**borders, **run.trimmed}))
    return parts


def _trimmed_with(rule: Rule, leader: str, inputs: Mapping[str, Array]) -> dict[str, int]:
    """The inputs that are placed as `leader` is, and the axis of each."""
    table = rule.inputs[leader]
    axes = {name: table.changed_axes[0] for name in rule.ragged if rule.leader_of(name) == leader}
    axes |= {name: 1 for name in (table.mask, table.positions) if name}
    return {name: axis for name, axis in axes.items() if name in inputs}


def _added_by_client(rule: Rule, name: str, inputs: Mapping[str, Array]) -> list[list[int]]:
    """For each row, the padding `[before, after]` to cut off. Empty for none, or for a request that will be refused."""
    table = rule.inputs[name]
    mask = inputs.get(table.mask or "")
    if mask is None or mask.ndim != 2 or not mask.size or mask.dtype.kind in "Oc":
        return []
    length = mask.shape[1]
    for each, axis in _trimmed_with(rule, name, inputs).items():
        if not -inputs[each].ndim < axis < inputs[each].ndim or inputs[each].shape[axis] != length:
            return []
    is_content = mask != 0
    is_content[~is_content.any(axis=1), -1 if table.align == "end" else 0] = True  # One element always stays.
    added = np.zeros((len(mask), 2), np.int64)
    if table.align != "start":
        added[:, 0] = is_content.argmax(axis=1)
    if table.align != "end":
        added[:, 1] = is_content[:, ::-1].argmax(axis=1)
    return added.tolist() if added.any() else []


class Assembly:
    """Where each part's outputs go in the client's. What `trim` cut off is 0 there."""

    def __init__(self, rule: Rule, parts: Sequence[Request], answers: Sequence[Answer]) -> None:
        self._rule, self._answers = rule, answers
        first = answers[0]
        if any(each.outputs.keys() != first.outputs.keys() or each.version != first.version for each in answers):
            raise UpstreamFailed("the upstream answered the parts of this request with different outputs or versions")
        self._shapes: dict[str, list[int]] = {}
        self._corners: dict[str, list[list[int]]] = {}
        for name in first.outputs:
            self._place(name, parts)
        self.nbytes = sum(math.prod(shape) * first.outputs[name].itemsize for name, shape in self._shapes.items())

    def join(self) -> dict[str, Array]:
        outputs = {}
        for name, shape in self._shapes.items():
            dtype = self._answers[0].outputs[name].dtype
            outputs[name] = np.full(shape, b"", dtype) if dtype.hasobject else np.zeros(shape, dtype)
            for answer, index in zip(self._answers, self.indexes(name), strict=True):
                outputs[name][index] = answer.outputs[name]
        return outputs

    def indexes(self, name: str) -> list[tuple[slice, ...]]:
        return [
            tuple(slice(start, start + size) for start, size in zip(corner, answer.outputs[name].shape, strict=True))
            for answer, corner in zip(self._answers, self._corners[name], strict=True)
        ]

    def _place(self, name: str, parts: Sequence[Request]) -> None:
        first = self._answers[0].outputs[name]
        cut_axes = {axis % first.ndim for axis in self._rule.cut_axes(name)}
        shape, corners = [0, *first.shape[1:]], []
        for part, answer in zip(parts, self._answers, strict=True):
            own = answer.outputs[name]
            differing = {axis for axis in range(1, min(own.ndim, first.ndim)) if own.shape[axis] != first.shape[axis]}
            if own.dtype != first.dtype or own.ndim != first.ndim or differing - cut_axes:
                raise UpstreamFailed(
                    f"the upstream gave {name} the shape {list(first.shape)} for some rows of this request and "
                    f"{list(own.shape)} for others, and the model's file does not say how to cut it"
                )
            corner = [shape[0], *[0] * (own.ndim - 1)]
            shape = [shape[0] + len(own), *map(max, shape[1:], own.shape[1:])]
            cut = self._rule.cuts.get(name)
            if cut and cut.source in self._rule.trimmed and cut.source in part.borders:
                [axis], table = cut.axes, self._rule.inputs[cut.source]
                corner[axis], whole = _untrimmed(table, part, cut.source, answer, name, own.shape[axis])
                shape[axis] = max(shape[axis], whole)
            corners.append(corner)
        self._shapes[name], self._corners[name] = shape, corners


def _untrimmed(table: InputTable, part: Request, source: str, answer: Answer, name: str, kept: int) -> tuple[int, int]:
    """Where a trimmed part's output begins, and how long the client's own length would have made it."""
    [formula], [(before, _)] = answer.formulas[name], part.borders[source]
    whole = max(formula.of(part.client_length(source, table)), kept)
    start = whole - kept if table.align == "end" else before * formula.factor // formula.stride
    return min(start, whole - kept), whole
