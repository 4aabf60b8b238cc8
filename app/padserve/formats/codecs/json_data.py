"""`data` in JSON, read a piece at a time: base64 text, and lists of numbers."""

import binascii
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec

from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DType
from padserve.core.memory import Memory
from padserve.core.schema import MAX_RANK
from padserve.errors import InvalidRequest, MalformedBody, TooLarge
from padserve.formats.payloads import (
    MAX_STRINGS,
    BytesPayload,
    ListPayload,
    Payload,
    check_list_length,
    check_string_count,
    not_strings,
    ragged,
)

PIECE_BYTES = 1 << 18
"""Text is read this much at a time: that bounds the Python objects alive, and lets other threads run."""
NOT_TEXT = "the body is not JSON text; msgpack needs Content-Type: application/vnd.msgpack"
TOO_DEEP = "the JSON is nested too deeply"
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b"[],{")
_STARTS_EMPTY = re.compile(rb"[\[\s]{1,4096}\]")
_DATA_URL = re.compile(rb"data:[^,]{0,100};base64,")
_STARTS_WITH_TEXT = re.compile(rb'[\[\s]{1,4096}"')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def read_float(text: str) -> float | int:
    """A JSON number with a point or an exponent. An overflow is refused, and a whole number stays exact."""
    value = float(text)
    if math.isinf(value):
        raise InvalidRequest('a number is past the range of float64; infinity is written "Infinity"')
    if 2**53 <= abs(value) <= 2**64 and (exact := Decimal(text)) == int(exact):
        return int(exact)
    return value


_parse_floats = msgspec.json.Decoder().decode
_parse_integers = msgspec.json.Decoder(float_hook=read_float).decode


def parse_json(text: bytes, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except InvalidRequest:
        raise
    except json.JSONDecodeError as error:
        raise MalformedBody(f"the body is not JSON: {error.msg} (line {error.lineno})") from None
    except RecursionError:
        raise MalformedBody(TOO_DEEP) from None
    except ValueError:
        raise MalformedBody(NOT_TEXT) from None


class Base64Payload(Payload):
    """Standard or URL-safe, with any of JSON's escapes, and perhaps in lines as a shell pastes them."""

    def __init__(self, text: memoryview) -> None:
        self.text = text

    @cached_property
    def _decoded(self) -> BytesPayload:
        data, left = bytearray(), b""
        try:
            for piece in self._unescaped():
                left += piece.translate(_URL_SAFE, b" \t\r\n")
                whole = max(0, len(left) // 4 - 1) * 4  # the last group waits, since only it may be padded
                if b"=" in left[:whole]:
                    raise binascii.Error
                data += binascii.a2b_base64(left[:whole], strict_mode=True)
                left = left[whole:]
            data += binascii.a2b_base64(left + b"=" * (-len(left) % 4), strict_mode=True)
        except (binascii.Error, UnicodeEncodeError):
            raise InvalidRequest("data is text, but not base64", "data") from None
        return BytesPayload(memoryview(data))

    def as_file(self) -> memoryview:
        """A file may also come as a data URL, which a tensor's bytes never do."""
        data_url = _DATA_URL.match(self.text)
        return Base64Payload(self.text[data_url.end() if data_url else 0 :])._decoded.view

    def _unescaped(self) -> Iterator[bytes]:
        start = 0
        while start < len(self.text):
            piece = self.text[start : start + PIECE_BYTES].tobytes()
            if len(piece) == PIECE_BYTES and (cut := piece.find(b"\\", -len(r"\u0000"))) > 0:
                piece = piece[:cut]
            start += len(piece)
            yield parse_json(b'"' + piece + b'"', strict=False).encode("ascii") if b"\\" in piece else piece

    def count(self, dtype: DType) -> int:
        return self._decoded.count(dtype)

    def load(self, tensor: Descriptor) -> Memory:
        return self._decoded.view


class JsonNumbers(ListPayload):
    """A list that is known to be well-formed. It may also hold byte strings.

    Its length and its shape are read off its commas and brackets, so that a limit is met before any number is made.
    """

    def __init__(self, text: memoryview, elements_before: int = 0) -> None:
        self.text, self.entries = text, 1
        self._skeleton = bytearray()
        """The commas and brackets alone."""
        if _STARTS_WITH_TEXT.match(text):
            text = memoryview(_STRING.sub(b"", text, count=MAX_STRINGS + 1))
        for start in range(0, len(text), PIECE_BYTES):
            part = text[start : start + PIECE_BYTES].tobytes().translate(None, _NOT_STRUCTURE)
            self.entries += part.count(b",")
            check_list_length(elements_before + self.entries)
            self._skeleton += part
            if len(self._skeleton) > (2 * MAX_RANK + 1) * self.entries:
                raise ragged("data")

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """The first list of each depth says how long all of that depth are."""
        skeleton, self._skeleton = self._skeleton, bytearray()
        opening = skeleton[: MAX_RANK + 1]
        rank = len(opening) - len(opening.lstrip(b"["))
        shape: list[int] = []
        expected = b""
        for depth in range(1, rank + 1):
            extent = skeleton.find(b"]" * depth) + depth - (rank - depth)
            shape.insert(0, max(1, (extent - 1) // (len(expected) + 1)))
            expected = b"[" + (expected + b",") * (shape[0] - 1) + expected + b"]"
        if rank > MAX_RANK or skeleton != expected:
            raise ragged("data")
        return (*shape[:-1], 0) if _STARTS_EMPTY.match(self.text) else tuple(shape)

    def pieces(self, dtype: DType) -> Iterator[list[Any]]:
        """Among floats `null` is NaN, as KServe and MLServer write it."""
        start = depth = 0
        while start < len(self.text):
            piece, open_before = self.text[start : start + PIECE_BYTES].tobytes(), depth
            if start + len(piece) < len(self.text):
                piece = piece[: max(0, piece.rfind(b","))]
                if not piece:
                    raise TooLarge(f"an entry of {self.field} is longer than {PIECE_BYTES} characters", self.field)
                depth += piece.count(b"[") - piece.count(b"]")
            else:
                depth = 0
            start += len(piece) + 1
            values = self._flatten(_parse_numbers(b"[" * open_before + piece + b"]" * depth, dtype))
            if dtype.is_float and b"u" in piece:
                values = [math.nan if value is None else value for value in values]
            yield values

    def strings(self) -> list[bytes]:
        """The list's strings, encoded as UTF-8."""
        check_string_count(self.entries, self.field)
        _ = self.shape  # It refuses maps, which would take memory without bound.
        try:
            return [str.encode(text) for text in self._flatten(parse_json(self.text.tobytes()))]
        except (TypeError, UnicodeEncodeError):
            raise not_strings(self.field) from None

    def _flatten(self, values: Any) -> list[Any]:
        try:
            for _ in self.shape[1:]:
                values = list(chain.from_iterable(values))
        except TypeError:
            raise ragged(self.field) from None
        return values  # type: ignore[no-any-return]


def _parse_numbers(text: bytes, dtype: DType) -> Any:
    try:
        return _parse_floats(text) if dtype.is_float else _parse_integers(text)
    except ValueError:  # msgspec reads no bare NaN, and does not say what else is wrong as a client should hear it.
        return parse_json(text, parse_float=read_float)
