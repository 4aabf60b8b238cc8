"""An Open Inference request without its id and its elements. Ragged traffic has only as many such heads as lengths."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Raw, Struct

from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array
from padserve.errors import PadError
from padserve.formats.arrays import dtype_name
from padserve.formats.codecs.json_data import JsonNumbers
from padserve.formats.payloads import BytesPayload
from padserve.formats.schemas.requests import Tensor

PARSED_BYTES_PER_BYTE = 8
"""About how much memory a head takes, once it is parsed."""
LONGEST_HEAD = 2048
_LONGEST_TEXT = 1 << 15
_ABSENT, _SOME_LIST = Raw(), Raw(b"[]")


class _Input(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    name: Raw
    datatype: Raw
    shape: Raw
    parameters: Raw = _ABSENT
    data: Raw = _ABSENT


class _Request(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    inputs: list[_Input]
    id: str | None = None
    outputs: Raw = _ABSENT
    parameters: Raw = _ABSENT
    model_name: Raw = _ABSENT
    model_version: Raw = _ABSENT


_decode, _encode = msgspec.json.Decoder(_Request).decode, msgspec.json.Encoder().encode


class Head(NamedTuple):
    key: bytes
    """Two requests with the same key differ in their `id` and their elements alone."""
    id: str | None
    size: int
    """Of the JSON. Binary data follows it."""
    lists: list[Raw]
    """The `data` of those inputs that have theirs in the JSON."""


def read_head(body: memoryview, header_length: bytes | None) -> Head | None:
    """None for a request whose JSON is long or unusual. Nothing is validated here."""
    try:
        size = len(body) if header_length is None else int(header_length) if header_length.isdigit() else 0
        if size > _LONGEST_TEXT or size > len(body):
            return None
        request = _decode(body[:size])
    except (ValueError, RecursionError):
        return None
    request_id, request.id, lists = request.id, None, []
    for tensor in request.inputs:
        if tensor.data is not _ABSENT:
            lists.append(tensor.data)
            tensor.data = _SOME_LIST
    key = _encode(request)
    return Head(key, request_id, size, lists) if len(key) <= LONGEST_HEAD else None


class Layout(NamedTuple):
    """Where a request's tensors lie. It holds for any request with the same key and as much binary data."""

    places: Sequence[tuple[str, tuple[int, ...], np.dtype[Any], int]]
    """For each binary tensor, its name, shape, dtype and offset in the binary data."""
    lists: Sequence[tuple[str, Descriptor, tuple[int, ...]]]
    """For each list, its name, its tensor, and how its brackets are nested."""

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor], arrays: Mapping[str, Array], head_size: int) -> Self | None:
        """`arrays` are the tensors, loaded. None where they have no fixed place, as byte strings have not."""
        places, lists = [], []
        for name, array in arrays.items():
            data = tensors[name].data
            if array.dtype.hasobject or not isinstance(data, BytesPayload | JsonNumbers):
                return None
            if isinstance(data, BytesPayload):
                places.append((name, array.shape, array.dtype, data.offset - head_size))
            else:
                lists.append((name, Descriptor(dtype_name(array), array.shape), data.shape))
        return cls(places, lists)

    def arrays(self, body: memoryview, head_size: int, lists: Sequence[Raw] = ()) -> dict[str, Array] | None:
        """None if something is wrong with a list. Reading the request in full then says what."""
        arrays: dict[str, Array] = {}
        for name, shape, dtype, offset in self.places:
            arrays[name] = np.ndarray(shape, dtype, body, head_size + offset)
        if not lists:
            return arrays
        try:
            for (name, tensor, nesting), raw in zip(self.lists, lists, strict=True):
                text = memoryview(raw)
                if text[0] != ord("[") or (numbers := JsonNumbers(text)).shape != nesting:
                    return None
                arrays[name] = np.ndarray(tensor.shape, tensor.element.numpy, numbers.load(tensor))
        except (PadError, ValueError):
            return None
        return arrays
