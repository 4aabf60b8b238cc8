"""Typed contents: a tensor's elements in the one of eight lists that suits its datatype."""

from collections.abc import Iterator, Sequence

import numpy as np

from padserve.core.dtypes import DTYPES, Array, DType
from padserve.core.memory import as_bytes
from padserve.errors import InvalidRequest
from padserve.formats.grpc import messages, wire
from padserve.formats.payloads import (
    MAX_LIST_ELEMENTS,
    MAX_STRINGS,
    PIECE_ELEMENTS,
    ArrayPayload,
    BytesPayload,
    Part,
    Payload,
    StringsPayload,
    check_list_length,
)
from padserve.formats.schemas.requests import STRINGS

Span = tuple[int, int]
LISTS = {
    "bool": (1, "bool_contents"),
    **dict.fromkeys(["int8", "int16", "int32"], (2, "int_contents")),
    "int64": (3, "int64_contents"),
    **dict.fromkeys(["uint8", "uint16", "uint32"], (4, "uint_contents")),
    "uint64": (5, "uint64_contents"),
    "float32": (6, "fp32_contents"),
    "float64": (7, "fp64_contents"),
    STRINGS: (8, "bytes_contents"),
}
"""The field's number and name. FP16 and BF16 have none, and travel raw."""
_UNPACKED_KINDS = {"float32": wire.FIXED_32, "float64": wire.FIXED_64, STRINGS: wire.SIZED}
_LONGEST_VARINT = 10
_STRING_BYTES = 48
"""What Python adds to each byte string."""


def reading_bytes(dtype: str, size: int) -> int:
    """The most memory that reading `size` bytes of contents takes. An integer may have come in one byte."""
    if dtype == STRINGS:
        return size + _STRING_BYTES * min(size // 2, MAX_STRINGS)
    if dtype not in LISTS or dtype in _UNPACKED_KINDS:
        return size
    return size + DTYPES[dtype].numpy.itemsize * min(size, MAX_LIST_ELEMENTS)


def read_contents(view: memoryview, spans: Sequence[Span], dtype: str, field: str) -> Payload:
    """`spans` are where the tensor's `contents` lie. Packed floats stay there, since they are raw bytes already."""
    number, name = LISTS.get(dtype, (0, "raw contents"))
    runs = []
    for start, end in spans:
        for found, kind, _, value, stop in wire.fields(view, start, end, MAX_STRINGS):
            if found != number:
                raise InvalidRequest(f"{field}: the elements of a {dtype} tensor belong in {name}", field)
            if kind not in (wire.SIZED, _UNPACKED_KINDS.get(dtype, wire.VARINT)):
                raise messages.not_protobuf()
            runs.append((value, stop))
    parts = [view[start:end] for start, end in runs]
    if dtype == STRINGS:
        return StringsPayload([part.tobytes() for part in parts])
    data = parts[0] if len(parts) == 1 else memoryview(b"".join(parts))
    if not data:
        return ArrayPayload(np.empty(0, DTYPES[dtype].numpy))
    if dtype not in _UNPACKED_KINDS:
        return ArrayPayload(_integers(data, DTYPES[dtype], field))
    if len(data) % DTYPES[dtype].numpy.itemsize:
        raise messages.not_protobuf()
    return BytesPayload(data, runs[0][0]) if len(runs) == 1 else ArrayPayload(np.frombuffer(data, DTYPES[dtype].numpy))


def _integers(data: memoryview, dtype: DType, field: str) -> Array:
    (number, name), (least, greatest) = LISTS[dtype.name], dtype.bounds
    count = sum([int(np.count_nonzero(np.frombuffer(piece, np.uint8) < 0x80)) for piece in _whole_varints(data)])
    check_list_length(count, field)
    array, done = np.empty(count, dtype.numpy), 0
    for piece in _whole_varints(data):
        values = getattr(messages.read("Integers", b"".join(wire.sized_field(number, [piece]))), name)[:]
        for extreme in (min(values), max(values)):
            if not least <= extreme <= greatest:
                raise InvalidRequest(f"{field}: {name} has an element that does not fit {dtype.name}", field)
        array[done : done + len(values)] = values
        done += len(values)
    return array


def _whole_varints(data: memoryview) -> Iterator[memoryview]:
    start = 0
    while start < len(data):
        end = min(start + PIECE_ELEMENTS, len(data))
        latest = min(end + _LONGEST_VARINT, len(data))
        while end < latest and data[end - 1] >= 0x80:
            end += 1
        yield data[start:end]
        start = end


def writing_bytes(dtype: str, nbytes: int) -> int:
    """The longest that the contents of a tensor of `nbytes` may be. A negative integer takes ten bytes."""
    if dtype in _UNPACKED_KINDS:
        return nbytes
    element = DTYPES[dtype].numpy
    return nbytes // element.itemsize * (_LONGEST_VARINT if element.kind == "i" else element.itemsize * 8 // 7 + 1)


def write_contents(dtype: str, array: Array) -> list[Part]:
    number, name = LISTS[dtype]
    if dtype == STRINGS:
        return [part for string in array.flat for part in wire.sized_field(number, [string])]
    if dtype in _UNPACKED_KINDS:
        return wire.sized_field(number, [as_bytes(array).data])
    flat = array.reshape(-1)
    pieces = (flat[start : start + PIECE_ELEMENTS].tolist() for start in range(0, flat.size, PIECE_ELEMENTS))
    return [messages.write("Integers", **{name: piece}) for piece in pieces]  # A list may come in several runs.
