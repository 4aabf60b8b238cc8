"""Reads one field of many FlatBuffers tables at once, with every position checked.

The generated accessors check nothing and cost microseconds a field: right for the few tables around a pad, too slow
and too trusting for a pass over a whole file.
"""

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import MalformedBody


class Flatbuffer:
    """Tables and vectors are int64 arrays of their positions. A field is its number in the schema."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._bytes = np.frombuffer(data, np.uint8)

    def root(self) -> Array:
        return self.follow(np.zeros(1, np.int64))

    def follow(self, positions: Array) -> Array:
        return positions + self.read(positions, "<u4")

    def locate(self, tables: Array, field: int) -> tuple[Array, Array]:
        """Which of the tables have the field, by index, and where."""
        slot, vtables = 4 + 2 * field, tables - self.read(tables, "<i4")
        owners = np.flatnonzero(self.read(vtables, "<u2") > slot)
        offsets = self.read(vtables[owners] + slot, "<u2")
        return owners[offsets > 0], (tables[owners] + offsets)[offsets > 0]

    def scalars(self, tables: Array, field: int, dtype: str) -> Array:
        """0 where the field is absent."""
        values, (owners, positions) = np.zeros_like(tables), self.locate(tables, field)
        values[owners] = self.read(positions, dtype)
        return values

    def vectors(self, tables: Array, field: int) -> tuple[Array, Array]:
        """Where each table's vector has its first entry, and its length. An absent one is empty."""
        starts, lengths, (owners, positions) = np.zeros_like(tables), np.zeros_like(tables), self.locate(tables, field)
        heads = self.follow(positions)
        starts[owners], lengths[owners] = heads + 4, self.read(heads, "<u4")
        return starts, lengths

    def entries(self, starts: Array, lengths: Array) -> Array:
        """The positions of all entries of vectors of four-byte entries, end to end."""
        origins: Array = np.repeat(starts - 4 * (lengths.cumsum() - lengths), lengths)
        return origins + 4 * np.arange(len(origins))

    def check_tables(self, tables: Array) -> None:
        vtables = tables - self.read(tables, "<i4")
        self.check(vtables, self.read(vtables, "<u2"))
        self.check(tables, self.read(vtables + 2, "<u2"))

    def read(self, positions: Array, dtype: str) -> Array:
        width = np.dtype(dtype).itemsize
        self.check(positions, width)
        return self._bytes[positions[:, None] + np.arange(width)].view(dtype).ravel().astype(np.int64)

    def check(self, starts: Array, sizes: Array | int) -> None:
        if ((starts < 0) | (sizes < 0) | (sizes > len(self._bytes) - starts)).any():
            raise MalformedBody(
                f"the TFLite file is cut short or damaged: it points outside its {len(self._bytes)} bytes"
            )
