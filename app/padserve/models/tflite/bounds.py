"""Checks that all of a TFLite file lies inside it, as FlatBuffers for Python has no verifier.

A cut usually takes only weights or names, which reading the pad operators would never touch.
"""

from typing import NamedTuple

from padserve.core.dtypes import Array
from padserve.models.limits import MAX_GRAPH_ITEMS, check_count
from padserve.models.tflite.flatbuffer import Flatbuffer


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


def check_bounds(file: Flatbuffer) -> None:
    _check_tables(file, file.root(), _MODEL)


def _check_tables(file: Flatbuffer, tables: Array, layout: _Table) -> None:
    if not len(tables):
        return
    file.check_tables(tables)
    if layout.outside:
        starts, sizes = (file.scalars(tables, field, "<i8") for field in layout.outside)
        placed = (starts != 0) & (starts != 1)
        file.check(starts[placed], sizes[placed])
    for field, kind in layout.fields.items():
        if isinstance(kind, _Table):
            _check_tables(file, file.follow(file.locate(tables, field)[1]), kind)
            continue
        starts, lengths = file.vectors(tables, field)
        if isinstance(kind, _Vector):
            file.check(starts, lengths * kind.width + kind.terminator)
        else:
            file.check(starts, lengths * 4)
            check_count(int(lengths.sum()), MAX_GRAPH_ITEMS, kind.name)
            _check_tables(file, file.follow(file.entries(starts, lengths)), kind.table)
