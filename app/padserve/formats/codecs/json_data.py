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
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b"[],")
_STARTS_EMPTY = re.compile(rb"[\[\s]{1,4096}\]")
_LONG_WHOLE_PART = re.compile(rb"\.(?<=\d{16}\.)")
_DATA_URL = re.compile(rb"data:[^,]{0,100};base64,")
STARTS_WITH_TEXT = re.compile(rb'[\[\s]{1,4096}"')
STRING = rb'"(?:[^"\\]++|\\.)*+"'
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def read_float(text: str) -> float | int:
    """A JSON number with a point or an exponent, without the two ways in which `float` loses it."""
    value = float(text)
    if math.isinf(value):
        raise InvalidRequest('a number is past the range of float64; infinity is written "Infinity"')
    if 2**53 <= abs(value) <= 2**64 and (exact := Decimal(text)) == int(exact):
        return int(exact)
    return value


def parse_json(text: bytes, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except InvalidRequest:
        raise
    except json.JSONDecodeError as error:
        raise MalformedBody(f"the body is not JSON: {error.msg} (line {error.lineno})") from None
    except RecursionError:
        raise MalformedBody("the JSON is nested too deeply") from None
    except ValueError:
        raise MalformedBody("the body is not JSON text; msgpack needs Content-Type: application/vnd.msgpack") from None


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


class JsonList(ListPayload):
    """Its shape is read off its brackets and commas, so that a limit is met before any number is parsed."""

    has_null_for_nan = False
    """As KServe and MLServer write their replies."""

    def __init__(self, text: memoryview, elements_before: int = 0) -> None:
        self.text = text
        self.entries = 1
        skeleton = bytearray()
        if STARTS_WITH_TEXT.match(text):  # Brackets and commas within text are no structure.
            text = memoryview(re.sub(STRING, b"", text, count=MAX_STRINGS + 1))
        for start in range(0, len(text), PIECE_BYTES):
            part = text[start : start + PIECE_BYTES].tobytes().translate(None, _NOT_STRUCTURE)
            self.entries += part.count(b",")
            check_list_length(elements_before + self.entries)
            skeleton += part
            if len(skeleton) > 2 * MAX_RANK * self.entries + self.entries:
                raise ragged("data")
        if skeleton.count(b"[") != skeleton.count(b"]"):
            raise MalformedBody("the body is not JSON: the brackets of data do not match")
        self._skeleton = skeleton

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        skeleton, self._skeleton = self._skeleton, bytearray()
        rank = len(skeleton[: MAX_RANK + 1]) - len(skeleton[: MAX_RANK + 1].lstrip(b"["))
        shape: list[int] = []
        expected = b""
        for depth in range(1, rank + 1):  # the first list of each depth says how long they all are
            extent = skeleton.find(b"]" * depth) + depth - (rank - depth)
            shape.insert(0, max(1, (extent - 1) // (len(expected) + 1)))
            expected = b"[" + (expected + b",") * (shape[0] - 1) + expected + b"]"
        if rank > MAX_RANK or skeleton != expected:
            raise ragged("data")
        return (*shape[:-1], 0) if _STARTS_EMPTY.match(self.text) else tuple(shape)

    def pieces(self) -> Iterator[list[Any]]:
        start = depth = 0
        while start < len(self.text):
            piece = self.text[start : start + PIECE_BYTES].tobytes()
            if start + len(piece) < len(self.text):
                piece = piece[: max(0, piece.rfind(b","))]
                if not piece:
                    raise TooLarge(f"an entry of {self.field} is longer than {PIECE_BYTES} characters", self.field)
            start += len(piece) + 1
            # Reopen the lists that the last piece was cut in, and close those that this one is.
            opened, depth = depth, depth + piece.count(b"[") - piece.count(b"]")
            text = b"[" * opened + piece + b"]" * depth
            if self.has_null_for_nan:
                text = text.replace(b"null", b"NaN")
            values = self._flatten(parse_json(text))
            if math.inf in values or -math.inf in values or _LONG_WHOLE_PART.search(text):
                values = self._flatten(parse_json(text, parse_float=read_float))
            yield values

    def strings(self) -> list[bytes]:
        """As UTF-8."""
        check_string_count(self.entries, self.field)
        try:
            return [str.encode(text) for text in self._flatten(parse_json(self.text.tobytes()))]
        except (TypeError, UnicodeEncodeError):
            raise not_strings(self.field) from None

    def _flatten(self, values: Any) -> list[Any]:
        try:
            for _ in self.shape[1:]:
                values = chain.from_iterable(values)
            return list(values)
        except TypeError:
            raise ragged(self.field) from None
