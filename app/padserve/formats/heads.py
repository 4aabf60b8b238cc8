"""The JSON of a binary Open Inference message, as a key under which what was made of it is found again."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from padserve.core.dtypes import Array
from padserve.formats.payloads import PLACEHOLDER, BytesPayload
from padserve.formats.schemas.requests import Tensor

PARSED_BYTES_PER_BYTE = 8
"""About how much memory a head takes, once it is parsed."""
LONGEST_HEAD = 2048
_PLAIN_ID = re.compile(rb'"id"\s*:\s*"([ !#-\[\]-~]*)"')
_MARK = PLACEHOLDER.encode()


class Head(NamedTuple):
    key: bytes
    """Two messages with the same key differ in their `id` and their binary data alone."""
    id: str | None
    """None where the key holds it, or there is none."""
    size: int


_NO_HEAD = Head(b"", None, 0)


def read_head(body: memoryview, header_length: bytes | None) -> Head:
    """It is empty for a message that is all JSON, or whose JSON is long. Nothing is validated here."""
    size = int(header_length) if header_length and len(header_length) < 5 and header_length.isdigit() else 0
    if not 0 < size <= LONGEST_HEAD or size > len(body):
        return _NO_HEAD
    text = body[:size].tobytes()
    if b'"id"' in text and (found := _PLAIN_ID.search(text)):
        start, end = found.span(1)
        if _marks_the_id(key := text[:start] + _MARK + text[end:]):
            return Head(key, found[1].decode(), size)
    return Head(text, None, size)


@lru_cache(2048)
def _marks_the_id(text: bytes) -> bool:
    """The text that was found might also be a parameter's."""
    try:
        return bool(json.loads(text)["id"] == PLACEHOLDER)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


class Layout(NamedTuple):
    """Where a message's tensors lie in its binary data. It holds for any message with the same key and length."""

    places: Sequence[tuple[str, tuple[int, ...], np.dtype[Any], int]]
    """Each one's name, shape, dtype and offset."""
    listed: dict[str, Array]
    """Those that are lists in the head itself."""

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor], arrays: Mapping[str, Array], head_size: int) -> Self | None:
        """`arrays` are the tensors, loaded. None where they have no fixed place, as byte strings have not."""
        places, listed = [], {}
        for name, array in arrays.items():
            data = tensors[name].data
            if isinstance(data, BytesPayload) and not array.dtype.hasobject:
                places.append((name, array.shape, array.dtype, data.offset - head_size))
            elif data.is_list:
                listed[name] = array
            else:
                return None
        return cls(places, listed)

    def arrays(self, body: memoryview, head_size: int) -> dict[str, Array]:
        arrays = self.listed.copy()
        for name, shape, dtype, offset in self.places:
            arrays[name] = np.ndarray(shape, dtype, body, head_size + offset)
        return arrays
