"""msgpack. The library decodes the values; this walks the outer maps, so that `data` is never copied."""

import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import msgpack

from padserve.core.descriptor import Descriptor
from padserve.core.schema import MAX_RANK
from padserve.errors import InvalidRequest, MalformedBody, PadError, TooLarge
from padserve.formats.codecs.base import Codec
from padserve.formats.payloads import (
    MAX_STRINGS,
    MAX_TENSORS,
    PIECE_ELEMENTS,
    PLACEHOLDER,
    BytesPayload,
    Content,
    ListPayload,
    Part,
    Strings,
    check_list_length,
    check_string_count,
    not_strings,
    ragged,
)

MAX_ENVELOPE_BYTES = 1 << 20
"""The limit on everything but `data`. It is low because one byte of msgpack can become 64 of Python objects."""

_MAX_KEYS = 64
_MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
_ARRAY_LENGTH_BYTES = dict.fromkeys(range(0x90, 0xA0), 0) | {0xDC: 2, 0xDD: 4}
_BIN_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_STRING_LENGTH_BYTES = _BIN_LENGTH_BYTES | dict.fromkeys(range(0xA0, 0xC0), 0) | {0xD9: 1, 0xDA: 2, 0xDB: 4}
_LONGEST_NUMBER = 26  # a 64-bit integer as text
_LONGEST_HEADER = 5
_NUMPY_FIRST_KEYS = (msgpack.packb(b"nd"), msgpack.packb("nd"))
_NOT_MSGPACK_NUMPY = (
    "an array packed by msgpack-numpy is not read; "
    'send {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()} in its place'
)
_BINARY_DATA = re.compile(rb"\xa4data(\xc4.|\xc5..|\xc6....)", re.DOTALL)
_USUAL_ENVELOPE_BYTES = 256
_PACKED_PLACEHOLDER = msgpack.packb(PLACEHOLDER)
_pack_short: Callable[[Any], bytes] = msgpack.Packer(buf_size=512).pack
"""Threads may share it, since it holds the GIL throughout."""
_HEADER = struct.Struct(">BI")


class _OverrunError(Exception):
    """A value goes on past where it may."""


class _Source:
    """A file for the library to read from, which ends at `stop`."""

    def __init__(self, body: memoryview, position: int, stop: int) -> None:
        self.body, self.position, self.stop = body, position, stop

    def read(self, size: int) -> bytes:
        if self.stop <= self.position < len(self.body):
            raise _OverrunError
        chunk = self.body[self.position : min(self.position + size, self.stop)]
        self.position += len(chunk)
        return chunk.tobytes()

    def unpacker(self, read_size: int) -> Any:
        """It builds no containers, whose headers could lie: those are skipped, or read header by header."""
        return msgpack.Unpacker(self, read_size=read_size, max_array_len=0, max_map_len=0, max_buffer_size=1 << 22)


class _List(ListPayload):
    def __init__(self, view: memoryview, shape: tuple[int, ...]) -> None:
        self.view, self.shape = view, shape

    def pieces(self) -> Iterator[list[Any]]:
        unpacker = _Source(self.view, 0, len(self.view)).unpacker(1 << 16)
        values: list[Any] = []
        try:
            for length in self._rows(unpacker, self.shape):
                for start in range(0, length, PIECE_ELEMENTS):
                    values += islice(unpacker, min(PIECE_ELEMENTS, length - start))
                    if len(values) >= PIECE_ELEMENTS:
                        yield values
                        values = []
        except (ValueError, msgpack.UnpackException):
            raise ragged(self.field) from None
        yield values

    def strings(self) -> list[bytes]:
        check_string_count(math.prod(self.shape), self.field)
        try:
            values = msgpack.unpackb(self.view, raw=True, max_array_len=MAX_STRINGS, max_map_len=0)
            for _ in self.shape[1:]:
                values = list(chain.from_iterable(values))
        except (TypeError, ValueError):
            raise not_strings(self.field) from None
        if not all(type(value) is bytes for value in values):
            raise not_strings(self.field)
        return values  # type: ignore[no-any-return]

    def _rows(self, unpacker: Any, shape: tuple[int, ...]) -> Iterator[int]:
        """Stops at the first number of each innermost list."""
        if unpacker.read_array_header() != shape[0]:
            raise ValueError
        if len(shape) == 1:
            yield shape[0]
        else:
            for _ in range(shape[0]):
                yield from self._rows(unpacker, shape[1:])


class _Walk:
    def __init__(self, body: memoryview) -> None:
        self.body = body
        self.stop = MAX_ENVELOPE_BYTES
        self.listed = 0
        self.path: tuple[str | int, ...] = ()
        self.jump(0)

    def jump(self, position: int) -> None:
        self.base = position
        self.unpacker = _Source(self.body, position, self.stop).unpacker(512)

    @property
    def position(self) -> int:
        return self.base + self.unpacker.tell()  # type: ignore[no-any-return]

    def value(self, key: str | None, depth: int) -> Any:
        """`key` is None for the document itself and for an entry of `tensors`, `inputs` or `outputs`."""
        unpacker = self.unpacker
        start = self.base + unpacker.tell()
        kind = self.body[start]
        if kind in _ARRAY_LENGTH_BYTES:
            if key == "data":
                return self.numbers(start)
            if key == "tensors":
                return self.tensors(depth)
        elif kind in _BIN_LENGTH_BYTES:
            return self.binary(start + 1, _BIN_LENGTH_BYTES[kind])
        elif kind not in _MAPS:
            return unpacker.unpack()
        elif self.body[start + 1 : start + 5].tobytes().startswith(_NUMPY_FIRST_KEYS):
            raise InvalidRequest(_NOT_MSGPACK_NUMPY, self.field or None)
        elif depth < 2 and key in (None, "tensor", "mask"):
            return self.fields(depth)
        elif depth == 1 and key in ("inputs", "outputs"):
            return self.fields(0, holds_tensors=True)
        unpacker.skip()
        return msgpack.unpackb(self.body[start : self.base + unpacker.tell()])

    def fields(self, depth: int, holds_tensors: bool = False) -> dict[str, Any]:
        fields, path = {}, self.path
        for _ in self.entries(self.unpacker.read_map_header(), _MAX_KEYS):
            key = self.unpacker.unpack()
            if type(key) is not str:
                raise ValueError("a key is not text")
            self.path = (*path, key)
            fields[key] = self.value(None if holds_tensors else key, depth + 1)
        self.path = path
        return fields

    def tensors(self, depth: int) -> list[Any]:
        tensors, path = [], self.path
        for index in self.entries(self.unpacker.read_array_header(), MAX_TENSORS):
            self.path = (*path, index)
            tensors.append(self.value(None, depth))
        return tensors

    @property
    def field(self) -> str:
        return ".".join(str(key)[:40] for key in self.path)

    def too_large(self, cause: str) -> TooLarge:
        return TooLarge(f"{self.field or 'the body'} {cause}", self.field or None)

    def entries(self, count: int, limit: int) -> range:
        if count > limit:
            if count > len(self.body):
                raise msgpack.OutOfData
            raise self.too_large(f"has {count} entries, past the limit of {limit}")
        return range(count)

    def binary(self, header: int, length_bytes: int) -> BytesPayload:
        start = header + length_bytes
        end = start + int.from_bytes(self.body[header:start], "big")
        self.pass_over(start, end)
        return BytesPayload(self.body[start:end], start)

    def numbers(self, start: int) -> _List:
        """The shape is read off the first entries; `pieces` holds the others to it."""
        shape: list[int] = []
        while not shape or (shape[-1] and self.body[self.position] in _ARRAY_LENGTH_BYTES):
            if len(shape) == MAX_RANK:
                raise ragged(self.field)
            shape.append(self.unpacker.read_array_header())
        count = math.prod(filter(None, shape))
        if start + count > len(self.body):
            raise msgpack.OutOfData
        self.listed += count
        check_list_length(self.listed, self.field)
        if 0 < math.prod(shape) <= MAX_STRINGS and self.body[self.position] in _STRING_LENGTH_BYTES:
            with suppress(KeyError):  # Numbers may follow one that is given as text.
                return self.list_until(start, self.end_of_strings(start, shape), shape)
        lists = sum(math.prod(shape[:depth]) for depth in range(len(shape)))
        longest = count * _LONGEST_NUMBER + lists * _LONGEST_HEADER
        unpacker = _Source(self.body, start, start + longest).unpacker(min(longest, 1 << 16))
        try:
            unpacker.skip()
        except _OverrunError:
            raise ragged(self.field) from None
        return self.list_until(start, start + unpacker.tell(), shape)

    def end_of_strings(self, position: int, shape: Sequence[int]) -> int:
        """By their headers alone, since they may be whole files. Raises `KeyError` at anything else."""
        kind = self.body[position]
        if not shape:
            start = position + 1 + _STRING_LENGTH_BYTES[kind]
            return start + (
                int.from_bytes(self.body[position + 1 : start], "big") if start > position + 1 else kind & 31
            )
        position += 1 + _ARRAY_LENGTH_BYTES[kind]
        for _ in range(shape[0]):
            position = self.end_of_strings(position, shape[1:])
        return position

    def list_until(self, start: int, end: int, shape: Sequence[int]) -> _List:
        self.pass_over(start, end)
        return _List(self.body[start:end], tuple(shape))

    def pass_over(self, start: int, end: int) -> None:
        if end > len(self.body):
            raise msgpack.OutOfData
        self.stop += end - start
        self.jump(end)


def _decode_usual(body: memoryview) -> Any:
    """The library alone reads a short document with one tensor in bytes, once those are cut out. Else None."""
    if not (found := _BINARY_DATA.search(body, 0, _USUAL_ENVELOPE_BYTES)):
        return None
    start = found.end()
    end = start + int.from_bytes(found[1][1:], "big")
    if not 0 <= len(body) - end <= _USUAL_ENVELOPE_BYTES:
        return None
    envelope = b"".join([body[: found.start(1)], _PACKED_PLACEHOLDER, body[end:]])
    try:
        # Any other bin, and an array from msgpack-numpy, is left to the walk.
        document = msgpack.unpackb(envelope, max_array_len=32, max_map_len=_MAX_KEYS, max_bin_len=0)
        if document["tensor"]["data"] != PLACEHOLDER or "nd" in document["tensor"]:
            return None
    except (ValueError, LookupError, TypeError, OverflowError, msgpack.UnpackException):
        return None
    document["tensor"]["data"] = BytesPayload(body[start:end], start)
    return document


class MsgpackCodec(Codec):
    media_type = b"application/vnd.msgpack"

    def decode(self, body: memoryview) -> Any:
        if document := _decode_usual(body):
            return document
        walk = _Walk(body)
        try:
            document = walk.value(None, 0)
        except PadError:
            raise
        except _OverrunError:
            raise walk.too_large(f"takes all but data past the limit of {MAX_ENVELOPE_BYTES} bytes") from None
        except (IndexError, msgpack.OutOfData):
            raise MalformedBody(f"the msgpack body is cut short after {len(body)} bytes") from None
        except (ValueError, OverflowError, msgpack.UnpackException):
            raise MalformedBody(f"the body is not msgpack with text keys, near byte {walk.position}") from None
        if walk.position < len(body):
            raise MalformedBody(f"the body goes on after its msgpack value ends at byte {walk.position}")
        return document

    def encode(self, document: Any) -> bytes:
        return msgpack.Packer(buf_size=512).pack(document)  # type: ignore[no-any-return]

    def head(self, document: Any, nbytes: int) -> bytes:
        """All that comes before the bytes of a document's one tensor, whose `data` is the last value in it."""
        return _pack_short(document)[: -len(_PACKED_PLACEHOLDER)] + _HEADER.pack(0xC6, nbytes)

    def encode_content(self, content: Content) -> list[Part]:
        if not content.as_list:
            return [_HEADER.pack(0xC6, len(content.view)), content.view]
        packer = msgpack.Packer()
        parts = [packer.pack_array_header(len(content.view) // content.dtype.numpy.itemsize)]
        return parts + [packer.pack(piece)[len(packer.pack_array_header(len(piece))) :] for piece in content.pieces()]

    def encode_strings(self, strings: Strings) -> bytes:
        return self.encode(strings.values)

    def encoding_bytes(self, tensor: Descriptor, as_list: bool) -> int:
        if not as_list and tensor.nbytes >> 32:
            raise TooLarge(f"msgpack cannot hold {tensor.nbytes} bytes of data; use the raw route")
        return (19 if tensor.element.is_complex else 9) * tensor.size if as_list else 0


MSGPACK = MsgpackCodec()
