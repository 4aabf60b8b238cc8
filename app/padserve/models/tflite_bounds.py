"""Checks that all of a TFLite file lies inside it, as FlatBuffers for Python has no verifier.

A cut usually takes only weights or names, which reading the pad operators would never touch. All tables of a kind
are checked at once, as arrays of positions, so a large model costs milliseconds.
"""

from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import MalformedBody
from padserve.models.limits import MAX_GRAPH_ITEMS, check_count


class _Vector(NamedTuple):
    width: int
    terminator: int = 0


class _Table(NamedTuple):
    fields: "dict[int, _Vector | _Table | _Tables]"
    """Those that point elsewhere, by their number in the schema."""
    outside: tuple[int, int] | None = None
    """The fields with the offset and size of bytes that follow the flatbuffer."""


class _Tables(NamedTuple):
    name: str
    table: _Table


_TEXT, _BYTES, _WORDS, _LONGS = _Vector(1, terminator=1), _Vector(1), _Vector(4), _Vector(8)
_OPAQUE = _Table({})
_NAMED = _Table({0: _TEXT})
_QUANTIZATION = _Table({0: _WORDS, 1: _WORDS, 2: _WORDS, 3: _LONGS})
_TENSOR = _Table({0: _WORDS, 3: _TEXT, 4: _QUANTIZATION, 6: _OPAQUE, 7: _WORDS})
_OPERATOR = _Table({1: _WORDS, 2: _WORDS, 4: _OPAQUE, 5: _BYTES, 7: _BYTES, 8: _WORDS, 12: _OPAQUE}, outside=(9, 10))
_SUBGRAPH = _Table({0: _Tables("tensors", _TENSOR), 1: _WORDS, 2: _WORDS, 3: _Tables("operators", _OPERATOR), 4: _TEXT})
_SIGNATURE = _Table({0: _Tables("signature inputs", _NAMED), 1: _Tables("signature outputs", _NAMED), 2: _TEXT})
_MODEL = _Table(
    {
        1: _Tables("operator codes", _Table({1: _TEXT})),
        2: _Tables("subgraphs", _SUBGRAPH),
        3: _TEXT,
        4: _Tables("buffers", _Table({0: _BYTES}, outside=(1, 2))),
        5: _WORDS,
        6: _Tables("metadata entries", _NAMED),
        7: _Tables("signatures", _SIGNATURE),
    }
)


def check_bounds(data: bytes | memoryview) -> None:
    file = _File(data)
    file.check_tables(file.follow(np.zeros(1, np.int64)), _MODEL, "tables")


class _File:
    def __init__(self, data: bytes | memoryview) -> None:
        self._bytes = np.frombuffer(data, np.uint8)
        self._part = "tables"

    def follow(self, positions: Array) -> Array:
        return positions + self._read(positions, "<u4")

    def check_tables(self, tables: Array, layout: _Table, part: str) -> None:
        self._part = part
        vtables = tables - self._read(tables, "<i4")
        vtable_sizes = self._read(vtables, "<u2")
        self._check(vtables, vtable_sizes)
        self._check(tables, self._read(vtables + 2, "<u2"))

        def offsets(field: int) -> Array:
            """Where each table holds the field; 0 if it does not."""
            slot, found = 4 + 2 * field, np.zeros_like(tables)
            found[vtable_sizes > slot] = self._read(vtables[vtable_sizes > slot] + slot, "<u2")
            return found

        if layout.outside:
            start, size = map(offsets, layout.outside)
            both = (start > 0) & (size > 0)
            start, size = self._read((tables + start)[both], "<i8"), self._read((tables + size)[both], "<i8")
            placed = (start != 0) & (start != 1)
            self._check(start[placed], size[placed])
        for field, kind in layout.fields.items():
            self._part = part
            found = offsets(field)
            if found.any():
                self._check_field(self.follow((tables + found)[found > 0]), kind)

    def _check_field(self, targets: Array, kind: _Vector | _Table | _Tables) -> None:
        if isinstance(kind, _Table):
            self.check_tables(targets, kind, self._part)
            return
        lengths = self._read(targets, "<u4")
        if isinstance(kind, _Vector):
            self._check(targets + 4, lengths * kind.width + kind.terminator)
            return
        self._part = kind.name
        self._check(targets + 4, lengths * 4)
        check_count(total := int(lengths.sum()), MAX_GRAPH_ITEMS, kind.name)
        entries = np.repeat(targets + 4 - 4 * (lengths.cumsum() - lengths), lengths) + 4 * np.arange(total)
        self.check_tables(self.follow(entries), kind.table, kind.name)

    def _read(self, positions: Array, dtype: str) -> Array:
        width = np.dtype(dtype).itemsize
        self._check(positions, width)
        return self._bytes[positions[:, None] + np.arange(width)].view(dtype).ravel().astype(np.int64)

    def _check(self, starts: Array, sizes: Array | int) -> None:
        if np.any((starts < 0) | (sizes < 0) | (sizes > len(self._bytes) - starts)):
            raise MalformedBody(
                f"the TFLite file is cut short or damaged: its {self._part} reach outside its {len(self._bytes)} bytes"
            )
