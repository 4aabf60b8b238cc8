"""Finds the operators of a TFLite file by kind, or by the tensor that they write."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tflite

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, MalformedBody
from padserve.models.tflite.flatbuffer import Flatbuffer

MAX_OPERANDS = 16
"""An operator with more inputs or outputs is not run to work out a constant."""

_KINDS = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
# Field numbers in the schema.
_MODEL_CODES, _MODEL_SUBGRAPHS, _SUBGRAPH_OPERATORS = 1, 2, 3
_CODE_DEPRECATED, _CODE_BUILTIN = 0, 3
_OPERATOR_CODE_INDEX, _OPERATOR_OUTPUTS = 0, 2


class Place(NamedTuple):
    kind: str
    """The builtin operator's name, such as PAD."""
    subgraph: int
    position: int


class OperatorIndex:
    """For a file whose bounds and counts have been checked."""

    def __init__(self, file: Flatbuffer) -> None:
        self._file = file
        subgraphs, _ = self._children(file.root(), _MODEL_SUBGRAPHS)
        if not len(subgraphs):
            raise MalformedBody("the TFLite file has no graph")
        self._operators, counts = self._children(subgraphs, _SUBGRAPH_OPERATORS)
        self._subgraphs = np.repeat(np.arange(len(subgraphs)), counts)
        self._firsts = counts.cumsum() - counts
        codes, _ = self._children(file.root(), _MODEL_CODES)
        indices = file.scalars(self._operators, _OPERATOR_CODE_INDEX, "<u4")
        if len(strays := np.flatnonzero(indices >= len(codes))):
            subgraph, position = self._locate(strays[0])
            raise InvalidRequest(
                f"operator {position} of subgraph {subgraph}: "
                f"operator code index {indices[strays[0]]} points nowhere: there are {len(codes)} operator codes"
            )
        # Converters fill in the older one-byte field, the newer field, or both.
        builtin = np.maximum(file.scalars(codes, _CODE_DEPRECATED, "<i1"), file.scalars(codes, _CODE_BUILTIN, "<i4"))
        self._codes = builtin[indices]

    def numbers_of(self, kinds: Collection[str]) -> Array:
        """The operators of these kinds, numbered through the file."""
        return np.flatnonzero(np.isin(self._codes, [getattr(tflite.BuiltinOperator, kind) for kind in kinds]))

    def place(self, number: int) -> Place:
        return Place(_KINDS.get(int(self._codes[number]), ""), *self._locate(number))

    def producer(self, subgraph: int, tensor: int) -> Place | None:
        keys, numbers = self._outputs
        at = keys.searchsorted(key := subgraph << 32 | tensor)
        return self.place(numbers[at]) if at < len(keys) and keys[at] == key else None

    @cached_property
    def _outputs(self) -> tuple[Array, Array]:
        """Each output as a sorted key of subgraph and tensor, and the operator that writes it."""
        starts, lengths = self._file.vectors(self._operators, _OPERATOR_OUTPUTS)
        lengths[lengths > MAX_OPERANDS] = 0
        numbers = np.repeat(np.arange(len(lengths)), lengths)
        keys = self._subgraphs[numbers] << 32 | self._file.read(self._file.entries(starts, lengths), "<u4")
        order = keys.argsort()
        return keys[order], numbers[order]

    def _locate(self, number: int) -> tuple[int, int]:
        subgraph = int(self._subgraphs[number])
        return subgraph, int(number - self._firsts[subgraph])

    def _children(self, tables: Array, field: int) -> tuple[Array, Array]:
        """The tables in each one's vector, end to end, and how many each has."""
        starts, lengths = self._file.vectors(tables, field)
        return self._file.follow(self._file.entries(starts, lengths)), lengths
