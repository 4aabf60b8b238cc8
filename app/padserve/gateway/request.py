"""A request as a batch takes it. All that could be wrong with it is found here, before it has company."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from padserve.core.batch import shapes_of
from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, find_dtype
from padserve.core.numbers import store_numbers
from padserve.core.quantization import Quantization
from padserve.core.schema import MAX_RANK, resolve_axes
from padserve.errors import InvalidRequest, TooLarge
from padserve.formats.heads import PARSED_BYTES_PER_BYTE
from padserve.formats.open_inference import InferCall
from padserve.gateway.agreement import Agreement
from padserve.gateway.rule import InputTable

Quantizations = Mapping[str, Quantization]


class RequestPlan(NamedTuple):
    """What follows from the names, types and shapes of a request's inputs."""

    kind: str
    """Only requests of one kind can share a batch."""
    rows: int
    length: int
    """The elements in one of its rows, padded as if it were alone."""
    content: int
    """The same with no padding."""
    lengths: Mapping[str, Array]
    """The `lengths` inputs that it did not send."""
    mask_dtypes: Mapping[str, str]


@dataclass(eq=False, slots=True)
class Request:
    plan: RequestPlan
    call: InferCall
    inputs: dict[str, Array]
    borders: Mapping[str, list[list[int]]]
    """For each letterbox input, the paddings that all of its rows have."""


class RequestPlanner:
    """Ragged traffic still has few distinct shapes, so each is checked once."""

    def __init__(self, agreement: Agreement, max_bytes: int) -> None:
        self.agreement, self._rule, self._max_bytes = agreement, agreement.rule, max_bytes
        self._known: BoundedCache[Hashable, RequestPlan] = BoundedCache(4096)

    def plan(self, inputs: Mapping[str, Array], quantizations: Quantizations) -> RequestPlan:
        shapes = [(name, array.dtype, array.shape) for name, array in inputs.items()]
        key = (repr(quantizations) if quantizations else "", *shapes)
        if (plan := self._known.get(key)) is None:
            plan = self._check(inputs, quantizations)
            self._known.remember(key, plan, PARSED_BYTES_PER_BYTE * len(plan.kind))
        return plan

    def count_rows(self, inputs: Mapping[str, Array]) -> int:
        if not inputs:
            raise InvalidRequest("inputs is empty", "inputs")
        first, most = next(iter(inputs)), self._rule.batch.most_rows
        for name, array in inputs.items():
            if not array.ndim or not 1 <= len(array) <= most:
                raise InvalidRequest(
                    f"{name} has the shape {list(array.shape)}, but axis 0 is the batch, of 1 to {most} rows", name
                )
            if len(array) != len(inputs[first]):
                raise InvalidRequest(f"{name} has {len(array)} rows, and {first} has {len(inputs[first])}", name)
        return len(inputs[first])

    def _check(self, inputs: Mapping[str, Array], quantizations: Quantizations) -> RequestPlan:
        rows = self.count_rows(inputs)
        row_shapes = {name: list(array.shape[1:]) for name, array in inputs.items()}
        padded = {name: array.size // rows for name, array in inputs.items()}
        lengths: dict[str, Array] = {}
        mask_dtypes: dict[str, str] = {}
        mask_shapes = {name: array.shape for name, array in inputs.items()}
        for name, table in self._rule.inputs.items():
            if name not in inputs:
                self._check_optional(name, table)
            elif not table.letterbox:
                array = inputs[name]
                axes, kept, padded[name] = self._fit(name, table, array, quantizations.get(name))
                for axis in axes:
                    row_shapes[name][axis - 1] = -1
                if mask := table.mask:  # Of inputs that share one, each is held to the first's.
                    shape = (rows, *(array.shape[axis] for axis in sorted(axes)))
                    _check_mask(mask, inputs.get(mask), mask_shapes.setdefault(mask, shape), shape, name)
                    own_dtype = find_dtype(inputs[mask].dtype).name if mask in inputs else "int64"
                    mask_dtypes[mask] = self.agreement.made_dtype(mask) or own_dtype
                if table.lengths and table.lengths not in inputs and table.lengths not in lengths:
                    lengths[table.lengths] = self._make_lengths(table.lengths, rows, kept[axes[0]])
        row_shapes |= {name: list(array.shape[1:]) for name, array in lengths.items()}
        joined = {name: array for name, array in {**inputs, **lengths}.items() if name not in mask_dtypes}
        kind = [(name, array.dtype.name, row_shapes[name], quantizations.get(name)) for name, array in joined.items()]
        counted = [name for name in inputs if name not in self._rule.made_inputs]
        length = sum(padded[name] for name in counted)
        content = sum(min(padded[name], inputs[name].size // rows) for name in counted)
        return RequestPlan(repr((sorted(kind), mask_dtypes)), rows, max(length, 1), content, lengths, mask_dtypes)

    def _check_optional(self, name: str, table: InputTable) -> None:
        is_cut_by = any(output.unpad == name for output in self._rule.outputs.values())
        if table.mask or table.lengths or table.letterbox or is_cut_by:
            raise InvalidRequest(f"the input {name} is required", name)

    def _fit(
        self, name: str, table: InputTable, array: Array, quantization: Quantization | None
    ) -> tuple[list[int], list[int], int]:
        """The ragged axes, what a crop keeps of each axis, and the elements in a padded row."""
        try:
            if array.dtype.hasobject:
                raise InvalidRequest("byte strings cannot be padded")
            axes = list(resolve_axes(table.axes, array.ndim))
            if 0 in axes or array.ndim == MAX_RANK:
                raise InvalidRequest(f"axes {table.axes} cannot be padded in the shape {list(array.shape)}")
            if table.mode != "constant" and any(array.shape[axis] == 0 for axis in axes):
                raise InvalidRequest(f"{table.mode} padding has no element to copy from in {list(array.shape)}")
            row = Descriptor(find_dtype(array.dtype).name, (1, *array.shape[1:]), quantization)
            table.stored_value(row, axes)  # In company, any ragged axis may be padded.
            output = table.collation.apply(row, shapes_of([row.shape])).tensor.output
        except InvalidRequest as error:
            raise InvalidRequest(f"{name}: {error.message}", name) from None
        if (nbytes := len(array) * output.nbytes) > self._max_bytes:
            raise TooLarge(f"{name} would be padded to {nbytes} bytes, past the limit of {self._max_bytes}", name)
        return axes, list(map(min, row.shape, output.shape[1:])), output.size

    def _make_lengths(self, name: str, rows: int, length: int) -> Array:
        dtype = find_dtype(self.agreement.made_dtype(name) or "int64")
        shape = (rows, 1) if self.agreement.has_column_of(name) else (rows,)
        return np.broadcast_to(store_numbers([length], dtype, name), shape)


def _check_mask(name: str, sent: Array | None, shape: tuple[int, ...], needed: tuple[int, ...], owner: str) -> None:
    if shape != needed or (sent is not None and sent.dtype.kind in "Oc"):
        raise InvalidRequest(
            f"the mask {name} must be numbers of shape {list(needed)} for {owner}, not {list(shape)}", name
        )
