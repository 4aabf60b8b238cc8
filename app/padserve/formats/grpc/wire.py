"""Protobuf's framing, for the fields that hold tensors. The library would copy each of those twice."""

from collections.abc import Iterator, Sequence

from padserve.errors import TooLarge
from padserve.formats.grpc.messages import not_protobuf
from padserve.formats.payloads import Part

VARINT, FIXED_64, SIZED, FIXED_32 = 0, 1, 2, 5


def fields(view: memoryview, start: int, end: int, most: int) -> Iterator[tuple[int, int, int, int, int]]:
    """For the message in that span: each field's number and kind, where it and its value begin, and where they end."""
    for _ in range(most):
        if start >= end:
            break
        tag, value = _varint(view, start, end)
        kind = tag & 7
        if kind == SIZED:
            size, value = _varint(view, value, end)
            stop = value + size
        elif kind == VARINT:
            stop = _varint(view, value, end)[1]
        elif kind in (FIXED_32, FIXED_64):
            stop = value + (4 if kind == FIXED_32 else 8)
        else:
            raise not_protobuf()
        if stop > end:
            raise not_protobuf()
        yield tag >> 3, kind, start, value, stop
        start = stop
    if start < end:
        raise TooLarge(f"the message has a list of more entries than the limit of {most}")


def _varint(view: memoryview, start: int, end: int) -> tuple[int, int]:
    if start < end and view[start] < 0x80:
        return view[start], start + 1
    value = 0
    for index, byte in enumerate(view[start : min(start + 10, end)]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise not_protobuf()


def sized_field(number: int, parts: Sequence[Part]) -> list[Part]:
    """A length-delimited field that holds `parts`. `number` must be below 16, so that its tag is one byte."""
    head, size = bytearray([number << 3 | SIZED]), sum(map(len, parts))
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return [head, *parts]
