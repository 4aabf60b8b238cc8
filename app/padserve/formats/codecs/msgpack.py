"""msgpack. Data in `bin` is never copied, and a list is read a piece at a time."""

import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import msgpack
import msgspec
import numpy as np

from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DType
from padserve.core.schema import MAX_RANK
from padserve.errors import InvalidRequest, MalformedBody, TooLarge
from padserve.formats.codecs.base import Codec, envelope_parts
from padserve.formats.codecs.finding import DataFinder
from padserve.formats.payloads import (
    PIECE_ELEMENTS,
    PLACEHOLDER,
    BytesPayload,
    Content,
    ListPayload,
    Part,
    Payload,
    Strings,
    check_list_length,
    check_string_count,
    not_strings,
    ragged,
)

MAX_ENVELOPE_BYTES = 1 << 20
"""The limit on everything but `data`. It is low because one byte of msgpack can become 64 of Python objects."""
LONGEST_BIN = 2**32 - 1

_MAX_KEYS = 64
_SHORT_ENVELOPE_BYTES = 2048
_ARRAYS = {*range(0x90, 0xA0), 0xDC, 0xDD}
_BIN_HEADER_BYTES = {0xC4: 2, 0xC5: 3, 0xC6: 5}
_LONGEST_NUMBER = 26  # a 64-bit integer as text
_LONGEST_HEADER = 5
_NUMPY_ARRAY = re.compile(rb"nd[\xc2\xc3](?:\xc4\x04|\xa4)type")
"""How msgpack-numpy begins an array's map."""
_NO_TEXT_KEYS = "the body is not msgpack with text keys"
_NIL = msgpack.packb(None)
_SECRET = PLACEHOLDER.encode()
_PACKED_PLACEHOLDER = msgpack.packb(PLACEHOLDER)
_write_any = msgspec.msgpack.Encoder().encode
_HEADER = struct.Struct(">BI")
_finder = DataFinder(msgspec.msgpack)
_read_any = msgspec.msgpack.Decoder().decode
_check_syntax = msgspec.msgpack.Decoder(msgspec.Raw).decode


class _Reader:
    """A view as a file, which `io.BytesIO` would copy."""

    def __init__(self, view: memoryview) -> None:
        self._rest = view

    def read(self, size: int) -> bytes:
        chunk, self._rest = self._rest[:size], self._rest[size:]
        return chunk.tobytes()


class _List(ListPayload):
    """Its shape is that of its first entries. The others are held to it as they are read."""

    def __init__(self, view: memoryview) -> None:
        self.view = view
        unpacker, shape = self._unpacker(512), list[int]()
        while not shape or (shape[-1] and view[unpacker.tell()] in _ARRAYS):
            if len(shape) == MAX_RANK:
                raise ragged(self.field)
            shape.append(unpacker.read_array_header())
        self.shape = tuple(shape)
        self.entries = math.prod(filter(None, shape))

    def pieces(self, dtype: DType) -> Iterator[list[Any]]:
        if len(self.view) > self.entries * (_LONGEST_NUMBER + MAX_RANK * _LONGEST_HEADER):
            raise ragged(self.field)
        return self._pieces(self._unpacker(1 << 16), ragged)

    def strings(self) -> list[bytes]:
        check_string_count(math.prod(self.shape), self.field)
        pieces = self._pieces(self._unpacker(1 << 16, raw=True), not_strings)
        values = [value for piece in pieces for value in piece]
        if not all(type(value) is bytes for value in values):
            raise not_strings(self.field)
        return values

    def _unpacker(self, read_size: int, raw: bool = False) -> Any:
        """It builds no list or map, so a ragged list cannot take more memory than an even one."""
        size = len(self.view)
        limits = {"read_size": min(read_size, size), "max_buffer_size": size, "max_array_len": 0, "max_map_len": 0}
        return msgpack.Unpacker(_Reader(self.view), raw=raw, **limits)

    def _pieces(self, unpacker: Any, refusal: Callable[[str], InvalidRequest]) -> Iterator[list[Any]]:
        values: list[Any] = []
        try:
            for length in self._rows(unpacker, self.shape):
                for start in range(0, length, PIECE_ELEMENTS):
                    values += islice(unpacker, min(PIECE_ELEMENTS, length - start))
                    if len(values) >= PIECE_ELEMENTS:
                        yield values
                        values = []
        except (ValueError, msgpack.UnpackException):
            raise refusal(self.field) from None
        yield values

    def _rows(self, unpacker: Any, shape: tuple[int, ...]) -> Iterator[int]:
        """The length of each innermost list, with the unpacker at its first entry."""
        if unpacker.read_array_header() != shape[0]:
            raise ValueError
        if len(shape) == 1:
            yield shape[0]
        else:
            for _ in range(shape[0]):
                yield from self._rows(unpacker, shape[1:])


class _Tensor(msgspec.Struct):
    data: msgspec.Raw


class _OneTensor(msgspec.Struct):
    tensor: _Tensor


_read_one_tensor = msgspec.msgpack.Decoder(_OneTensor).decode


def _mark(index: int) -> bytes:
    """What stands for a payload in an envelope: an extension value that no sender can guess."""
    return msgpack.packb(msgpack.ExtType(0, b"%b%d" % (_SECRET, index)))  # type: ignore[no-any-return]


@contextmanager
def _refusing_malformed(body: memoryview) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise MalformedBody("the msgpack is nested too deeply") from None
    except msgspec.DecodeError as error:
        cause = str(error).removeprefix("MessagePack data is malformed: ").lower()
        raise MalformedBody(f"the msgpack body of {len(body)} bytes cannot be read: {cause}") from None


def _refuse_numpy_array(packed: Part) -> None:
    if _NUMPY_ARRAY.search(packed):
        raise InvalidRequest(
            "an array packed by msgpack-numpy is not read; "
            'send {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()} in its place'
        )


def _read_envelope(envelope: bytes, payloads: Sequence[Payload]) -> Any:
    """The document, with each payload in the place of its mark."""

    def put_data_back(code: int, content: bytes) -> Any:
        if content.startswith(_SECRET):
            return payloads[int(content[len(_SECRET) :])]
        return msgpack.ExtType(code, content)

    _refuse_numpy_array(envelope)
    try:
        return msgpack.unpackb(envelope, max_map_len=_MAX_KEYS, ext_hook=put_data_back)
    except (ValueError, OverflowError, msgpack.UnpackException) as error:
        if "max_map_len" in str(error):
            raise TooLarge(f"a map in the body has more keys than the limit of {_MAX_KEYS}") from None
        raise MalformedBody(_NO_TEXT_KEYS) from None


class MsgpackCodec(Codec):
    media_type = b"application/vnd.msgpack"

    def decode(self, body: memoryview) -> Any:
        with _refusing_malformed(body):
            spans = _finder.find(body)
        payloads: list[Payload] = []
        cuts: list[tuple[slice, bytes]] = []
        listed = 0
        for span in spans:
            value = body[span]
            if value[0] in _BIN_HEADER_BYTES:
                payloads.append(BytesPayload(value[_BIN_HEADER_BYTES[value[0]] :]))
            elif value[0] in _ARRAYS:
                payloads.append(numbers := _List(value))
                listed += numbers.entries
                check_list_length(listed)
            else:
                continue
            cuts.append((span, _mark(len(cuts))))
        parts = envelope_parts(body, cuts)
        if sum(map(len, parts)) > MAX_ENVELOPE_BYTES:
            _refuse_numpy_array(body[:_SHORT_ENVELOPE_BYTES])
            raise TooLarge(f"apart from data, the msgpack body is past the limit of {MAX_ENVELOPE_BYTES} bytes")
        envelope = b"".join(parts)
        with _refusing_malformed(body):
            _check_syntax(envelope)  # After this, no header claims more than follows it.
        document = _read_envelope(envelope, payloads)
        if isinstance(document, dict) and bytes in map(type, document):
            raise MalformedBody(_NO_TEXT_KEYS)
        return document

    def split_data(self, body: memoryview) -> tuple[bytes, memoryview]:
        """For the usual request, which has `tensor` in `bin` and little else. Its time does not grow with the data."""
        try:
            value = memoryview(_read_one_tensor(body).tensor.data)
        except (ValueError, RecursionError):
            return b"", body
        header_bytes, rest = _BIN_HEADER_BYTES.get(value[0]), len(body) - len(value)
        if header_bytes is None or rest > _SHORT_ENVELOPE_BYTES:
            return b"", body
        # The value begins within `rest` bytes. If its header occurs only once there, that is its place.
        header, opening = value[:header_bytes], body[: rest + header_bytes].tobytes()
        start = opening.find(header)
        if start != opening.rfind(header):
            return b"", body
        return opening[:start] + _NIL + body[start + len(value) :], value[header_bytes:]

    def peek(self, envelope: bytes) -> Any:
        """The document of an envelope from `split_data`, with None for the data. None if it cannot be read.

        It is not checked as `decode` would, so it only serves to look for a request of its kind that was.
        """
        try:
            return _read_any(envelope)
        except (ValueError, RecursionError):
            return None

    def encode(self, document: Any) -> bytes:
        return msgpack.Packer(buf_size=512).pack(document)  # type: ignore[no-any-return]

    def head(self, document: Any, nbytes: int) -> bytes:
        """All that comes before the bytes of a document's one tensor, whose `data` is the last value in it."""
        return _write_any(document)[: -len(_PACKED_PLACEHOLDER)] + _HEADER.pack(0xC6, nbytes)

    def encode_content(self, content: Content) -> list[Part]:
        if not content.as_list:
            return [_HEADER.pack(0xC6, len(content.view)), content.view]
        packer = msgpack.Packer()
        parts = [packer.pack_array_header(len(content.view) // content.dtype.numpy.itemsize)]
        for piece in content.pieces():
            with np.errstate(invalid="ignore"):  # A signalling NaN would warn.
                values = (piece.astype(np.float64) if content.dtype.part.is_float else piece).tolist()
            parts.append(packer.pack(values)[len(packer.pack_array_header(len(values))) :])
        return parts

    def encode_strings(self, strings: Strings) -> bytes:
        return self.encode(strings.values)

    def encoding_bytes(self, tensor: Descriptor, as_list: bool) -> int:
        if not as_list and tensor.nbytes > LONGEST_BIN:
            raise TooLarge(f"msgpack cannot hold {tensor.nbytes} bytes of data; use the raw route")
        return (19 if tensor.element.is_complex else 9) * tensor.size if as_list else 0


MSGPACK = MsgpackCodec()
