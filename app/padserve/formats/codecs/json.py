"""JSON, with what Python's own writer adds to it: bare NaN and Infinity."""

import base64
import json
from typing import Any

import msgspec
import numpy as np
import orjson
from pydantic_core import to_json

from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, MalformedBody, TooLarge
from padserve.formats.codecs.base import Codec, envelope_parts
from padserve.formats.codecs.finding import DataFinder
from padserve.formats.codecs.json_data import (
    NOT_TEXT,
    PIECE_BYTES,
    TOO_DEEP,
    Base64Payload,
    JsonNumbers,
    parse_json,
    read_float,
)
from padserve.formats.payloads import PLACEHOLDER, Content, Part, Payload, Strings

MAX_ENVELOPE_BYTES = 4 << 20
MAX_ENVELOPE_ITEMS = 1 << 18
"""These two limit everything but `data`."""

_LONGEST_NUMBER = len("-1.2345678901234567e-100,")
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)
_STRICT_SPELLINGS = {b"NaN": b"0  ", b"Infinity": b"0       ", b"\\ud": b"\\ue", b"\\uD": b"\\ue"}
"""For each thing that msgspec refuses and padserve reads, one of the same length. The last two are surrogates."""
_finder = DataFinder(msgspec.json)


def refuse_multipart(body: memoryview) -> None:
    """No document or picture's file begins as its boundary does."""
    if bytes(body[:2]) == b"--":
        raise MalformedBody("the body is a multipart upload; post the file itself, as curl --data-binary @FILE does")


def _as_utf8(body: memoryview) -> memoryview:
    encoding = json.detect_encoding(body[:4].tobytes())
    if encoding == "utf-8":
        return body
    if encoding == "utf-8-sig":
        return body[3:]
    if len(body) > MAX_ENVELOPE_BYTES:
        raise TooLarge(f"a JSON body that is not in UTF-8 may have {MAX_ENVELOPE_BYTES} bytes, and this one has more")
    try:
        return memoryview(str(body, encoding, "surrogatepass").encode(errors="surrogatepass"))
    except UnicodeDecodeError:
        raise MalformedBody(NOT_TEXT) from None


def _find_data(body: memoryview) -> list[slice]:
    try:
        try:
            return _finder.find(body)
        except msgspec.DecodeError:
            return _finder.find(_strict_copy(body))
    except RecursionError:
        raise MalformedBody(TOO_DEEP) from None
    except msgspec.DecodeError as error:
        if len(body) <= PIECE_BYTES:
            parse_json(body.tobytes())  # Its refusal is the clearer, and gives the line.
        cause = str(error).removeprefix("JSON is malformed: ").lower()
        raise MalformedBody(NOT_TEXT if body[0] > 127 else f"the body is not JSON: {cause}") from None


def _strict_copy(body: memoryview) -> bytearray:
    """Strict JSON in which every value lies where it does in the body. It only serves to find the data."""
    copy = bytearray(body)
    for start in range(0, len(copy), PIECE_BYTES):
        span = slice(start, start + PIECE_BYTES + len("Infinity"))
        piece = copy[span].translate(_CONTROLS_TO_SPACES)
        for loose, strict in _STRICT_SPELLINGS.items():
            piece = piece.replace(loose, strict)
        copy[span] = piece
    return copy


def _join_envelope(parts: list[Part]) -> bytes:
    if (size := sum(map(len, parts))) <= MAX_ENVELOPE_BYTES:
        envelope = b"".join(parts)
        if size <= MAX_ENVELOPE_ITEMS or sum(map(envelope.count, b",[{")) <= MAX_ENVELOPE_ITEMS:
            return envelope
    raise TooLarge(
        f"apart from well-formed data, a JSON body may have {MAX_ENVELOPE_BYTES} bytes "
        f"and {MAX_ENVELOPE_ITEMS} items, and this one has more"
    )


@np.errstate(invalid="ignore")  # A signalling NaN would warn.
def _as_doubles(array: Array) -> Array:
    return array.astype(np.float64, order="C")


def write_numbers(array: Array) -> bytes:
    """A flat JSON list, or one of pairs for an array of rank 2. A float is written with its exact value."""
    if array.dtype.kind in "iub":
        return orjson.dumps(array.copy(), option=orjson.OPT_SERIALIZE_NUMPY)  # The copy is aligned and in C order.
    doubles = _as_doubles(array)
    text = orjson.dumps(doubles, option=orjson.OPT_SERIALIZE_NUMPY)
    has_null = b"n" in text  # orjson writes that for NaN and the infinities.
    return to_json(doubles.tolist(), inf_nan_mode="strings") if has_null else text


class JsonCodec(Codec):
    media_type = b"application/json"

    def decode(self, body: memoryview) -> Any:
        refuse_multipart(body)
        body = _as_utf8(body)
        payloads: dict[str, Payload] = {}
        cuts, listed = [], 0
        for span in _find_data(body):
            text, mark = body[span], f"{PLACEHOLDER}{len(payloads)}"
            if text[0] == ord('"'):
                payloads[mark] = Base64Payload(text[1:-1])
            elif text[0] == ord("["):
                payloads[mark] = numbers = JsonNumbers(text, listed)
                listed += numbers.entries
            else:
                continue
            cuts.append((span, b'"%b"' % mark.encode()))

        def put_data_back(fields: dict[str, Any]) -> dict[str, Any]:
            for key in ("data", "image"):
                if type(value := fields.get(key)) is str:
                    fields[key] = payloads.get(value, value)
            return fields

        envelope = _join_envelope(envelope_parts(body, cuts))
        return parse_json(envelope, object_hook=put_data_back, parse_float=read_float)

    def decoding_bytes(self, body_bytes: int) -> int:
        return body_bytes  # For a strict copy, and after it for base64, which is decoded to learn its length.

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
        pieces = (write_numbers(piece)[1:-1] for piece in content.pieces())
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
