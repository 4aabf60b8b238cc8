"""JSON. Each `data` and `image` is cut out before the rest is parsed, so that few Python objects are made."""

import base64
import json
import re
from typing import Any

from pydantic_core import to_json

from padserve.core.descriptor import Descriptor
from padserve.errors import InvalidRequest, MalformedBody, TooLarge
from padserve.formats.codecs.base import Codec
from padserve.formats.codecs.json_data import (
    PIECE_BYTES,
    STARTS_WITH_TEXT,
    STRING,
    Base64Payload,
    JsonList,
    parse_json,
    read_float,
)
from padserve.formats.payloads import MAX_STRINGS, MAX_TENSORS, PLACEHOLDER, Content, Part, Payload, Strings

MAX_ENVELOPE_BYTES = 4 << 20
MAX_ENVELOPE_ITEMS = 1 << 18
"""These two limit everything but `data`."""

_BULKY_KEYS = frozenset({"data", "image"})
_DATA = re.compile(rb'(?<!\\)"(?:data|image)"\s*:\s*(["\[])')
_TEXTS = re.compile(rb"(?:[\[\]\s,]*+%b(?=\s*[,\]])){1,%d}+" % (STRING, MAX_STRINGS + 1))
_LONGEST_NUMBER = len("-1.2345678901234567e-100,")


class _Cutter:
    def __init__(self, body: memoryview) -> None:
        self.body = body
        self.payloads: list[Payload] = []
        self.listed = 0

    def envelope(self) -> bytes:
        """The body with a placeholder for each payload."""
        text, position = bytearray(), 0
        while found := _DATA.search(self.body, position, position + MAX_ENVELOPE_BYTES - len(text)):
            start = found.start(1)
            end = self._find(b'"', start + 1) + 1 if found[1] == b'"' else self._end_of_list(start)
            if not start < end <= len(self.body):
                break  # This is no list of numbers, or it is cut short. The parser will say which.
            if len(self.payloads) == MAX_TENSORS:
                raise TooLarge(f"the body holds more tensors than the limit of {MAX_TENSORS}", "tensors")
            text += self.body[position:start]
            text += b'"%b%d"' % (PLACEHOLDER.encode(), len(self.payloads))
            self.payloads.append(self._payload(self.body[start:end]))
            position = end
        text += self.body[position : position + MAX_ENVELOPE_BYTES + 1]
        if len(text) > MAX_ENVELOPE_BYTES or sum(map(text.count, b",[{")) > MAX_ENVELOPE_ITEMS:
            raise TooLarge(
                f"apart from well-formed data, a JSON body may have {MAX_ENVELOPE_BYTES} bytes "
                f"and {MAX_ENVELOPE_ITEMS} items, and this one has more"
            )
        return bytes(text)

    def restore(self, fields: dict[str, Any]) -> dict[str, Any]:
        for key in _BULKY_KEYS.intersection(fields):
            data = fields[key]
            if isinstance(data, str) and data.startswith(PLACEHOLDER):
                fields[key] = self.payloads[int(data.removeprefix(PLACEHOLDER))]
            elif isinstance(data, str | list):  # The cutter missed it, as it does in a UTF-16 body.
                fields[key] = self._payload(memoryview(json.dumps(data, default=str).encode()))
        return fields

    def _payload(self, text: memoryview) -> Payload:
        if text[0] == ord('"'):
            return Base64Payload(text[1:-1])
        payload = JsonList(text, self.listed)
        self.listed += payload.entries
        return payload

    def _end_of_list(self, start: int) -> int:
        """A list of numbers or texts ends at the last bracket before its map goes on or closes. 0 if there is none."""
        if STARTS_WITH_TEXT.match(self.body, start) and (texts := _TEXTS.match(self.body, start)):
            start = texts.end()
        stop = self._find(b":{}", start)
        if stop == len(self.body) or self.body[stop] == ord("{"):
            return 0
        window = max(start, stop - PIECE_BYTES)
        last = self.body[window:stop].tobytes().rfind(b"]")
        return 0 if last < 0 else window + last + 1

    def _find(self, characters: bytes, start: int) -> int:
        """The first of any of them, else the body's end."""
        size = 256
        while start < len(self.body):
            piece = self.body[start : start + size].tobytes()
            if found := [index for index in map(piece.find, characters) if index >= 0]:
                return start + min(found)
            start, size = start + size, min(4 * size, PIECE_BYTES)
        return len(self.body)


def refuse_multipart(body: memoryview) -> None:
    """No document or picture's file begins as its boundary does."""
    if bytes(body[:2]) == b"--":
        raise MalformedBody("the body is a multipart upload; post the file itself, as curl --data-binary @FILE does")


class JsonCodec(Codec):
    media_type = b"application/json"

    def decode(self, body: memoryview) -> Any:
        refuse_multipart(body)
        cutter = _Cutter(body)
        return parse_json(cutter.envelope(), object_hook=cutter.restore, parse_float=read_float)

    def decoding_bytes(self, body_bytes: int) -> int:
        return body_bytes * 3 // 4  # Base64 is decoded to learn its length.

    def encode(self, document: Any) -> bytes:
        return to_json(document, inf_nan_mode="strings")

    def encode_content(self, content: Content) -> list[Part]:
        if not content.as_list:
            step = 3 * PIECE_BYTES
            return [
                b'"',
                *(base64.b64encode(content.view[i : i + step]) for i in range(0, len(content.view), step)),
                b'"',
            ]
        pieces = (self.encode(piece)[1:-1] for piece in content.pieces())
        return [b"[", *(b"," + piece if index else piece for index, piece in enumerate(pieces)), b"]"]

    def encode_strings(self, strings: Strings) -> bytes:
        try:
            return self.encode(
                [(each if strings.as_text else base64.b64encode(each)).decode() for each in strings.values]
            )
        except UnicodeDecodeError:
            raise InvalidRequest("JSON cannot hold a BYTES element that is not UTF-8; use binary data") from None

    def encoding_bytes(self, tensor: Descriptor, as_list: bool) -> int:
        if not as_list:
            return (tensor.nbytes // 3 + 1) * 4
        width = tensor.element.numpy.itemsize
        if tensor.element.is_complex:
            return tensor.size * (2 * _LONGEST_NUMBER + len("[]"))
        return tensor.size * (_LONGEST_NUMBER if tensor.element.is_float else 3 * width + 3)


JSON = JsonCodec()


def plain(value: Any) -> Any:
    """A part of a decoded document that holds no tensor, with whatever was taken for one put back."""
    if isinstance(value, Base64Payload | JsonList):
        return parse_json(b'"%b"' % value.text.tobytes() if isinstance(value, Base64Payload) else value.text.tobytes())
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value
