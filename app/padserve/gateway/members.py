"""A request as it waits for a batch. All that could be wrong with it is found here, before it has company."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from padserve.core.batch import shapes_of
from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, find_dtype
from padserve.core.numbers import store_numbers
from padserve.core.quantization import Quantization
from padserve.core.schema import MAX_RANK, resolve_axes
from padserve.errors import InvalidRequest, TooLarge
from padserve.gateway.agreement import Agreement
from padserve.models.gateway import GatewayDefinition, InputTable

Quantizations = Mapping[str, Quantization]


class Form(NamedTuple):
    """What follows from the names, types and shapes of a request's inputs."""

    kind: Hashable
    rows: int
    length: int
    """The elements in one of its rows, padded as if it were alone."""
    content: int
    """The same with no padding."""
    made: Mapping[str, Array]
    """The masks and lengths that it did not send. They are views of one element."""
    mask_dtypes: Mapping[str, str]


@dataclass(eq=False, slots=True)
class Member:
    kind: Hashable
    """The form's, and the parameters."""
    form: Form
    inputs: dict[str, Array]
    quantizations: Quantizations
    parameters: Mapping[str, Any]
    input_parameters: Mapping[str, Mapping[str, Any]]
    wanted: tuple[str, ...]
    """The upstream's outputs that it needs. Empty for all."""
    borders: Mapping[str, list[list[int]]]
    """For each letterbox input, the paddings that all of its rows have."""


class Forms:
    """Ragged traffic still has few distinct shapes, so each is checked once."""

    def __init__(self, definition: GatewayDefinition, agreement: Agreement, max_bytes: int) -> None:
        self.agreement, self._definition, self._max_bytes = agreement, definition, max_bytes
        self._known: BoundedCache[Hashable, Form] = BoundedCache(4096)

    def of(self, inputs: Mapping[str, Array], quantizations: Quantizations) -> Form:
        key = (
            repr(quantizations) if quantizations else "",
            *[(name, array.dtype, array.shape) for name, array in inputs.items()],
        )
        return self._known.get(key) or self._known.remember(key, self._check(inputs, quantizations))

    def count_rows(self, inputs: Mapping[str, Array]) -> int:
        if not inputs:
            raise InvalidRequest("inputs is empty", "inputs")
        first, most = next(iter(inputs)), self._definition.batch.most_rows
        for name, array in inputs.items():
            if not array.ndim or not 1 <= len(array) <= most:
                raise InvalidRequest(
                    f"{name} has the shape {list(array.shape)}, but axis 0 is the batch, of 1 to {most} rows", name
                )
            if len(array) != len(inputs[first]):
                raise InvalidRequest(f"{name} has {len(array)} rows, and {first} has {len(inputs[first])}", name)
        return len(inputs[first])

    def _check(self, inputs: Mapping[str, Array], quantizations: Quantizations) -> Form:
        rows, made, mask_dtypes = self.count_rows(inputs), dict[str, Array](), dict[str, str]()
        shapes = {name: list(array.shape[1:]) for name, array in inputs.items()}
        padded = {name: array.size // rows for name, array in inputs.items()}
        for name, table in self._definition.inputs.items():
            if name not in inputs:
                self._check_optional(name, table)
            elif not table.letterbox:
                array = inputs[name]
                axes, kept, padded[name] = self._fit(name, table, array, quantizations.get(name))
                for axis in axes:
                    shapes[name][axis - 1] = -1
                if mask := table.mask:  # Of inputs that share one, each is held to the first's.
                    shape = (rows, *(array.shape[axis] for axis in sorted(axes)))
                    mask_dtypes[mask] = self._mask_dtype(mask, inputs.get(mask, made.get(mask)), shape, name)
                    if mask not in inputs:
                        made[mask] = _filled(1, mask_dtypes[mask], shape, mask)
                if table.lengths and table.lengths not in inputs and table.lengths not in made:
                    shape = (rows, 1) if self.agreement.has_column_of(table.lengths) else (rows,)
                    dtype = self.agreement.made_dtype(table.lengths) or "int64"
                    made[table.lengths] = _filled(kept[axes[0]], dtype, shape, table.lengths)
        shapes |= {name: list(array.shape[1:]) for name, array in made.items()}
        joined = {name: array for name, array in {**inputs, **made}.items() if name not in mask_dtypes}
        kind = [(name, array.dtype.name, shapes[name], quantizations.get(name)) for name, array in joined.items()]
        counted = [name for name in inputs if name in joined and name not in self._definition.made_inputs]
        length, content = sum(padded[n] for n in counted), sum(min(padded[n], inputs[n].size // rows) for n in counted)
        return Form(repr((sorted(kind), mask_dtypes)), rows, max(length, 1), content, made, mask_dtypes)

    def _check_optional(self, name: str, table: InputTable) -> None:
        is_cut_by = any(output.unpad == name for output in self._definition.outputs.values())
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

    def _mask_dtype(self, name: str, sent: Array | None, shape: tuple[int, ...], owner: str) -> str:
        if sent is not None and (sent.shape != shape or sent.dtype.hasobject or sent.dtype.kind == "c"):
            raise InvalidRequest(
                f"the mask {name} must be numbers of shape {list(shape)} for {owner}, not {list(sent.shape)}", name
            )
        return self.agreement.made_dtype(name) or ("int64" if sent is None else find_dtype(sent.dtype).name)


def _filled(value: int, dtype: str, shape: tuple[int, ...], name: str) -> Array:
    return np.broadcast_to(store_numbers([value], find_dtype(dtype), name), shape)
