"""A client's request as parts that each fit a batch, and the parts' answers as one. No I/O.

A request is split where it has more rows than a batch takes, and where `trim` leaves its rows with different lengths.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import UpstreamFailed
from padserve.gateway.batch import Answer
from padserve.gateway.request import Borders, Request, RequestPlanner, Sample, count_rows
from padserve.gateway.rule import Rule

Rows = slice | Array
"""Some of a request's rows."""


class Splitter:
    """It finds all rows' padding at once, on arrays, and makes each part only when that is asked for."""

    def __init__(self, planner: RequestPlanner, sample: Sample, trims: bool) -> None:
        self._planner, self._sample, self._rule = planner, sample, planner.agreement.rule
        self.count = count_rows(sample.inputs)
        found = {name: _client_padding(self._rule, name, sample.inputs) for name in self._rule.trimmed if trims}
        self._padding = {name: amounts for name, amounts in found.items() if amounts is not None}
        self.can_trim = bool(self._padding)
        self._groups = _equal_rows(np.hstack(list(self._padding.values()))) if self.can_trim else []

    def in_order(self) -> Iterator[Rows]:
        """Parts for the request as it was sent."""
        step = self._most_rows(self.untrimmed(slice(0, 1))) if self.count > 1 else 1
        return (slice(start, start + step) for start in range(0, self.count, step))

    def by_length(self) -> Iterator[Rows]:
        """Parts whose rows are trimmed alike."""
        if not self.can_trim:
            yield from self.in_order()
        for group in self._groups:
            step = self._most_rows(self.trimmed(group[:1])) if len(group) > 1 else 1
            yield from (group[start : start + step] for start in range(0, len(group), step))

    def extremes(self, rows: slice) -> tuple[Rows, Rows]:
        """Of these rows, the one that `trim` leaves shortest, and the one that it leaves longest."""
        cut = sum((amounts[rows].sum(axis=1) for amounts in self._padding.values()), np.zeros(1, int))
        shortest, longest = rows.start + int(cut.argmax()), rows.start + int(cut.argmin())
        return slice(shortest, shortest + 1), slice(longest, longest + 1)

    def untrimmed(self, rows: Rows) -> Request:
        inputs = {name: array[rows] for name, array in self._sample.inputs.items()}
        return self._planner.request(self._sample._replace(inputs=inputs))

    def trimmed(self, rows: Rows) -> Request:
        """The rows must be trimmed alike."""
        first = rows.start if isinstance(rows, slice) else rows[0]
        inputs, borders = dict(self._sample.inputs), dict(self._sample.borders)
        for leader, amounts in self._padding.items():
            before, after = amounts[first].tolist()
            borders[leader] = [[before, after]]
            for name, axis in _trimmed_with(self._rule, leader, inputs).items():
                kept = slice(before, inputs[name].shape[axis] - after)
                inputs[name] = inputs[name][(*[slice(None)] * (axis % inputs[name].ndim), kept)]
        inputs = {name: array[rows] for name, array in inputs.items()}
        return self._planner.request(Sample(inputs, self._sample.call, borders))

    def _most_rows(self, request: Request) -> int:
        return self._planner.agreement.limits.most_rows_of(request.plan.extents)


def _equal_rows(table: Array) -> list[Array]:
    """The indexes of each set of rows that are equal."""
    if len(table) == 1:
        return [np.zeros(1, int)]
    order = np.lexsort(table.T)
    changes = np.flatnonzero(np.diff(table[order], axis=0).any(axis=1)) + 1
    return [order[start:stop] for start, stop in pairwise([0, *changes.tolist(), len(table)])]


def _trimmed_with(rule: Rule, leader: str, inputs: Mapping[str, Array]) -> dict[str, int]:
    """The inputs that are placed as `leader` is, and the axis of each."""
    table = rule.inputs[leader]
    axes = {name: table.changed_axes[0] for name in rule.ragged if rule.leader_of(name) == leader}
    axes |= {name: 1 for name in (table.mask, table.positions) if name}
    return {name: axis for name, axis in axes.items() if name in inputs}


def _client_padding(rule: Rule, name: str, inputs: Mapping[str, Array]) -> Array | None:
    """For each row, `[before, after]` to cut off. None if there is none, or if the request will be refused."""
    table = rule.inputs[name]
    mask = inputs.get(table.mask or "")
    if mask is None or mask.ndim != 2 or not mask.size or mask.dtype.kind in "Oc":
        return None
    length = mask.shape[1]
    for each, axis in _trimmed_with(rule, name, inputs).items():
        if not -inputs[each].ndim < axis < inputs[each].ndim or inputs[each].shape[axis] != length:
            return None
    is_content = mask != 0
    is_content[~is_content.any(axis=1), -1 if table.align == "end" else 0] = True  # One element always stays.
    amounts = np.zeros((len(mask), 2), np.int64)
    if table.align != "start":
        amounts[:, 0] = is_content.argmax(axis=1)
    if table.align != "end":
        amounts[:, 1] = is_content[:, ::-1].argmax(axis=1)
    return amounts if amounts.any() else None


class Piece(NamedTuple):
    """The answer to one part."""

    rows: Rows
    borders: Borders
    """What `trim` cut off the part."""
    answer: Answer


class Assembly:
    """Where each part's outputs go in the client's. What `trim` cut off is 0 there."""

    def __init__(self, rule: Rule, inputs: Mapping[str, Array], pieces: Sequence[Piece]) -> None:
        """`inputs` are the whole request's."""
        self._rule, self._pieces, self._rows = rule, pieces, count_rows(inputs)
        self._client_lengths = {
            name: table.uncropped(inputs[name].shape[table.changed_axes[0]])
            for name, table in rule.trimmed.items()
            if name in inputs
        }
        self._first = first = pieces[0].answer.outputs
        if any(piece.answer.outputs.keys() != first.keys() for piece in pieces):
            raise UpstreamFailed("the upstream answered the parts of this request with different outputs")
        self._shapes: dict[str, list[int]] = {}
        self.indexes: dict[str, list[tuple[Rows, ...]]] = {}
        """For each output, where each piece goes."""
        for name in first:
            self._place(name)
        self.nbytes = sum(math.prod(shape) * first[name].itemsize for name, shape in self._shapes.items())

    def join(self) -> dict[str, Array]:
        outputs = {}
        for name, shape in self._shapes.items():
            dtype = self._first[name].dtype
            outputs[name] = np.full(shape, b"", dtype) if dtype.hasobject else np.zeros(shape, dtype)
            for piece, index in zip(self._pieces, self.indexes[name], strict=True):
                outputs[name][index] = piece.answer.outputs[name]
        return outputs

    def _place(self, name: str) -> None:
        first, cut = self._first[name], self._rule.cuts.get(name)
        cut_axes = {axis % first.ndim for axis in self._rule.cut_axes(name)}
        shape, self.indexes[name] = [self._rows, *first.shape[1:]], []
        for piece in self._pieces:
            own = piece.answer.outputs[name]
            differing = {axis for axis in range(1, min(own.ndim, first.ndim)) if own.shape[axis] != first.shape[axis]}
            if own.dtype != first.dtype or own.ndim != first.ndim or differing - cut_axes:
                raise UpstreamFailed(
                    f"the upstream gave {name} the shape {list(first.shape)} for some rows of this request and "
                    f"{list(own.shape)} for others, and the model's file does not say how to cut it"
                )
            shape = list(map(max, shape, own.shape))
            index: list[Rows] = [piece.rows, *map(slice, own.shape[1:])]
            if cut and cut.source in self._rule.trimmed and cut.source in piece.borders:
                [axis] = cut.axes
                start, whole = self._untrimmed(piece, name, cut.source, own.shape[axis])
                index[axis], shape[axis] = slice(start, start + own.shape[axis]), max(shape[axis], whole)
            self.indexes[name].append(tuple(index))
        self._shapes[name] = shape

    def _untrimmed(self, piece: Piece, name: str, source: str, kept: int) -> tuple[int, int]:
        """Where a trimmed part's output begins, and how long the client's own length would have made it."""
        [formula], [(before, _)] = piece.answer.about.formulas[name], piece.borders[source]
        whole = max(formula.of(self._client_lengths[source]), kept)
        is_at_end = self._rule.inputs[source].align == "end"
        start = whole - kept if is_at_end else before * formula.factor // formula.stride
        return min(start, whole - kept), whole
