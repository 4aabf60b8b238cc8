"""A request as a batch takes it. It is checked here, so that no fault of its own can fail a batch."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from padserve.core.batch import shapes_of
from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, find_dtype
from padserve.core.memory import Memory
from padserve.core.numbers import store_numbers
from padserve.core.quantization import Quantization
from padserve.core.schema import MAX_RANK, resolve_axes
from padserve.errors import InvalidRequest, TooLarge
from padserve.formats.heads import PARSED_BYTES_PER_BYTE
from padserve.formats.open_inference import InferCall
from padserve.gateway.agreement import Agreement
from padserve.gateway.proof import Span
from padserve.gateway.tables import MADE_KEYS, InputTable

Quantizations = Mapping[str, Quantization]
Borders = Mapping[str, list[list[int]]]
"""For some inputs, `[before, after]` on each of their ragged axes."""


class Sample(NamedTuple):
    """A request as a client sends it, once its letterboxes have run."""

    inputs: dict[str, Array]
    call: InferCall = InferCall()
    borders: Borders = MappingProxyType({})


@dataclass(eq=False, slots=True)
class RequestPlan:
    """What follows from the names, types and shapes of a request's inputs."""

    kind: str
    """Only requests of one kind can share a batch."""
    rows: int
    length: int
    """The elements in one of its rows, padded as if it were alone."""
    content: int
    """The same with no padding."""
    extents: tuple[int, ...]
    """The lengths of the first ragged input's `axes`, padded as if it were alone."""
    span: Span
    """The same for all ragged inputs, as a proof takes them."""
    made: dict[str, Array]
    """The lengths and fractions that it did not send. A batch scales the fractions."""
    aligned: Mapping[str, str]
    """The dtypes of its masks and positions, which a batch makes where they were not sent."""
    shapes: Mapping[str, tuple[int, ...]]
    """Of its inputs, and those in `made`."""


@dataclass(eq=False)
class Request:
    plan: RequestPlan
    call: InferCall
    inputs: dict[str, Array]
    borders: Borders
    """What a letterbox added to all of its rows, and what `trim` cut off them."""

    def elements_of(self, name: str) -> Memory:
        """One of the inputs, in whichever form is at hand."""
        return self.inputs[name]

    @property
    def sample(self) -> Sample:
        """Without the inputs that the gateway has made."""
        return Sample(
            {name: x for name, x in self.inputs.items() if name not in self.plan.made}, self.call, self.borders
        )

    def client_length(self, name: str, table: InputTable) -> int:
        """Of an input with one ragged axis, before it was trimmed."""
        trimmed = sum(self.borders[name][0]) if name in self.borders else 0
        return table.uncropped(self.inputs[name].shape[table.changed_axes[0]] + trimmed)


class _Fitted(NamedTuple):
    """A ragged input on its own."""

    axes: list[int]
    kept: list[int]
    padded: list[int]
    """Both are shapes of one row. A crop makes the first shorter than the input."""


class RequestPlanner:
    """Ragged traffic still has few distinct shapes, so each is checked once."""

    def __init__(self, agreement: Agreement, max_bytes: int) -> None:
        self.agreement, self._rule, self._max_bytes = agreement, agreement.rule, max_bytes
        self._known: BoundedCache[Hashable, RequestPlan] = BoundedCache(4096)

    def request(self, sample: Sample) -> Request:
        plan = self._plan(sample.inputs, sample.call.quantizations)
        return Request(plan, sample.call, sample.inputs | plan.made, sample.borders)

    def _plan(self, inputs: Mapping[str, Array], quantizations: Quantizations) -> RequestPlan:
        shapes = [(name, array.dtype, array.shape) for name, array in inputs.items()]
        key = (repr(quantizations) if quantizations else "", *shapes)
        if (plan := self._known.get(key)) is None:
            plan = self._check(inputs, quantizations)
            self._known.remember(key, plan, PARSED_BYTES_PER_BYTE * len(plan.kind))
        return plan

    def _check(self, inputs: Mapping[str, Array], quantizations: Quantizations) -> RequestPlan:
        rows = count_rows(inputs)
        self._check_required(inputs)
        ragged = {name: table for name, table in self._rule.ragged.items() if name in inputs}
        fitted = {name: self._fit(name, table, inputs[name], quantizations.get(name)) for name, table in ragged.items()}
        self._check_lengths(inputs, fitted)
        made: dict[str, Array] = {}
        aligned: dict[str, str] = {}
        for name, table in reversed(ragged.items()):  # Of inputs that share a made one, the first decides it.
            length = fitted[name].kept[fitted[name].axes[0]]
            aligned |= self._aligned_dtypes(table, inputs, length)
            made |= self._make_numbers(table, inputs, rows, length)

        kind, length, content = [], 0, 0
        for name, array in {**inputs, **made}.items():
            axes, kept, padded = fitted.get(name) or _Fitted([], *[[1, *array.shape[1:]]] * 2)
            if name not in aligned:
                open_shape = [-1 if axis in axes else size for axis, size in enumerate(padded)]
                kind.append((name, array.dtype.name, open_shape, quantizations.get(name)))
            if name not in self._rule.made_inputs:
                length += math.prod(padded)
                content += math.prod(kept)
        first = next(iter(fitted.values()), _Fitted([], [], []))
        extents = tuple(first.padded[axis] for axis in first.axes)
        lengths = tuple(each.padded[axis] for each in fitted.values() for axis in each.axes)
        text = repr((sorted(kind), aligned))
        shapes = {name: array.shape for name, array in {**inputs, **made}.items()}
        return RequestPlan(text, rows, max(length, 1), content, extents, Span(lengths, lengths), made, aligned, shapes)

    def _check_required(self, inputs: Mapping[str, Array]) -> None:
        needed = {cut.source for cut in self._rule.cuts.values()}
        needed |= {self._rule.leader_of(name) for name in self._rule.ragged if name in inputs}
        for name, table in self._rule.inputs.items():
            is_needed = name in needed or table.letterbox or any(getattr(table, key) for key in MADE_KEYS)
            if is_needed and name not in inputs:
                raise InvalidRequest(f"the input {name} is required", name)

    def _fit(self, name: str, table: InputTable, array: Array, quantization: Quantization | None) -> _Fitted:
        try:
            if array.dtype.hasobject:
                raise InvalidRequest("byte strings cannot be padded")
            axes = list(resolve_axes(table.axes, array.ndim))
            if 0 in axes or array.ndim == MAX_RANK:
                raise InvalidRequest(f"axes {table.axes} cannot be padded in the shape {list(array.shape)}")
            if table.mode != "constant" and any(array.shape[axis] == 0 for axis in axes):
                raise InvalidRequest(f"{table.mode} padding has no element to copy from in {list(array.shape)}")
            row = Descriptor(find_dtype(array.dtype).name, (1, *array.shape[1:]), quantization)
            table.stored_value(row, axes)  # In a batch, any ragged axis may be padded.
            output = table.collation.apply(row, shapes_of([row.shape])).tensor.output
        except InvalidRequest as error:
            raise InvalidRequest(f"{name}: {error.message}", name) from None
        if (nbytes := min(len(array), self.agreement.limits.max_size) * output.nbytes) > self._max_bytes:
            raise TooLarge(f"{name} would be padded to {nbytes} bytes, past the limit of {self._max_bytes}", name)
        return _Fitted(axes, list(map(min, row.shape, output.shape[1:])), list(output.shape[1:]))

    def _check_lengths(self, inputs: Mapping[str, Array], fitted: Mapping[str, _Fitted]) -> None:
        """Whatever is placed as a ragged input is must be as long as that."""
        shapes = {name: list(array.shape) for name, array in inputs.items()}
        for name, (axes, _, _) in fitted.items():
            table, leader = self._rule.ragged[name], self._rule.leader_of(name)
            own, leaders = ([shapes[each][axis] for axis in fitted[each].axes] for each in (name, leader))
            if own != leaders:
                raise InvalidRequest(f"{name} is like {leader}, so its lengths must be {leaders}, not {own}", name)
            needed = [shapes[name][axis] for axis in (0, *sorted(axes))]
            for key in ("mask", "positions"):
                if made := getattr(table, key):
                    shape = shapes.setdefault(made, needed)
                    if shape != needed or (made in inputs and inputs[made].dtype.kind in "Oc"):
                        raise InvalidRequest(
                            f"the {key} {made} must be numbers of shape {needed} for {name}, not {shape}", made
                        )

    def _aligned_dtypes(self, table: InputTable, inputs: Mapping[str, Array], length: int) -> dict[str, str]:
        dtypes = {}
        for name in filter(None, (table.mask, table.positions)):
            own = find_dtype(inputs[name].dtype).name if name in inputs else "int64"
            dtypes[name] = self.agreement.made_dtype(name) or own
        if table.positions and table.positions not in inputs:  # The last of them must fit.
            store_numbers([max(length - 1, 0)], find_dtype(dtypes[table.positions]), table.positions)
        return dtypes

    def _make_numbers(self, table: InputTable, inputs: Mapping[str, Array], rows: int, length: int) -> dict[str, Array]:
        own = inputs.get(table.fractions or "")
        if own is not None and (own.dtype.hasobject or not find_dtype(own.dtype).is_float or own.size != rows):
            raise InvalidRequest(f"{table.fractions} must be one floating-point number for each row", table.fractions)
        made = {}
        for name, value, default in ((table.lengths, length, "int64"), (table.fractions, 1, "float32")):
            if name and name not in inputs:
                stored = store_numbers([value], find_dtype(self.agreement.made_dtype(name) or default), name)
                made[name] = np.broadcast_to(stored, (rows, 1) if self.agreement.has_column_of(name) else (rows,))
        return made


def count_rows(inputs: Mapping[str, Array]) -> int:
    if not inputs:
        raise InvalidRequest("inputs is empty", "inputs")
    first = next(iter(inputs))
    for name, array in inputs.items():
        if not array.ndim or not len(array):
            raise InvalidRequest(
                f"{name} has the shape {list(array.shape)}, but axis 0 is the batch, of 1 row or more", name
            )
        if len(array) != len(inputs[first]):
            raise InvalidRequest(f"{name} has {len(array)} rows, and {first} has {len(inputs[first])}", name)
    return len(inputs[first])
