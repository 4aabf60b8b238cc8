"""An Open Inference request without its id and its elements. Ragged traffic has only as many such heads as lengths."""

import struct
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, Generic, NamedTuple, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Raw, Struct

from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array
from padserve.core.memory import as_bytes
from padserve.errors import PadError
from padserve.formats.arrays import dtype_name
from padserve.formats.codecs.json_data import JsonNumbers
from padserve.formats.payloads import BytesPayload, Part
from padserve.formats.schemas.requests import Tensor

PARSED_BYTES_PER_BYTE = 8
"""About how much memory a head takes, once it is parsed."""
LONGEST_HEAD = 2048
_LONGEST_TEXT = 1 << 15
_Inputs = TypeVar("_Inputs")
_ABSENT, _SOME_LIST = Raw(), Raw(b"[]")


class _Input(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    name: Raw
    datatype: Raw
    shape: Raw
    parameters: Raw = _ABSENT
    data: Raw = _ABSENT


class _Request(Struct, Generic[_Inputs], forbid_unknown_fields=True, omit_defaults=True, gc=False):
    inputs: _Inputs
    id: str | None = None
    outputs: Raw = _ABSENT
    parameters: Raw = _ABSENT
    model_name: Raw = _ABSENT
    model_version: Raw = _ABSENT


_decode_with_lists = msgspec.json.Decoder(_Request[list[_Input]]).decode
_decode_binary = msgspec.json.Decoder(_Request[Raw]).decode
_encode = msgspec.json.Encoder().encode
_read_integers = msgspec.json.Decoder(list[int]).decode
_read_rows_of_integers = msgspec.json.Decoder(list[list[int]]).decode

Head = tuple[bytes, str | None, int, list[Raw]]
"""A key, the `id`, the length of the JSON, and the lists of those inputs that have their data there.

Two requests with the same key differ in their `id` and their elements alone.
"""


def json_length(header: bytes | None) -> int | None:
    """From Inference-Header-Content-Length. One that is no length gives 0, at which `read_head` finds nothing."""
    return None if header is None else int(header) if header.isdigit() and len(header) < 10 else 0


def read_head(body: Part, json_bytes: int | None) -> Head | None:
    """None for a request whose JSON is long or unusual. Nothing is validated here."""
    size, lists = len(body) if json_bytes is None else json_bytes, []
    if size > _LONGEST_TEXT or size > len(body):
        return None
    try:
        text = str(body[:size], "utf-8")  # msgspec would not check the values that it passes over.
        if json_bytes is None or '"data":' in text:
            request: _Request[Any] = _decode_with_lists(text)
            for tensor in request.inputs:
                if tensor.data is not _ABSENT:
                    lists.append(tensor.data)
                    tensor.data = _SOME_LIST
        else:
            request = _decode_binary(text)
    except (ValueError, RecursionError):
        return None
    request_id, request.id = request.id, None
    key = _encode(request)
    return (key, request_id, size, lists) if len(key) <= LONGEST_HEAD else None


class Layout(NamedTuple):
    """Where a request's tensors lie. It holds for any request with the same key and as much binary data."""

    places: Sequence[tuple[str, tuple[int, ...], np.dtype[Any], int]]
    """For each binary tensor, in order, its name, shape, dtype and offset in the binary data."""
    lists: Sequence[tuple[str, Descriptor, tuple[int, ...]]]
    """For each list, its name, its tensor, and how its brackets are nested."""
    listed_bytes: int
    """What the lists take as arrays."""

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
        return cls(sorted(places, key=itemgetter(3)), lists, sum(tensor.nbytes for _, tensor, _ in lists))

    @property
    def tensors(self) -> list[tuple[str, tuple[int, ...], np.dtype[Any]]]:
        """The name, shape and dtype of each: the binary ones in the order of their data, and then the lists."""
        binary = [(name, shape, dtype) for name, shape, dtype, _ in self.places]
        return binary + [(name, tensor.shape, tensor.element.numpy) for name, tensor, _ in self.lists]

    def arrays(self, body: Part, head_size: int, lists: Sequence[Raw] = ()) -> dict[str, Array] | None:
        """The request's tensors, or None if something is wrong with a list."""
        if (listed := self.read_lists(lists)) is None:
            return None
        arrays = {name: np.ndarray(shape, dtype, body, head_size + at) for name, shape, dtype, at in self.places}
        for (name, tensor, _), elements in zip(self.lists, listed, strict=True):
            arrays[name] = np.ndarray(tensor.shape, tensor.element.numpy, elements)
        return arrays

    def read_lists(self, texts: Sequence[Raw]) -> list[bytes] | None:
        """Each one's elements. None if something is wrong with one: reading the request in full then says what."""
        try:
            return [_read_list(text, *listed[1:]) for listed, text in zip(self.lists, texts, strict=True)]
        except (PadError, ValueError, OverflowError, struct.error):
            return None


def _read_list(text: Raw, tensor: Descriptor, nesting: tuple[int, ...]) -> bytes:
    dtype = tensor.element.numpy
    if dtype.kind in "iu" and len(nesting) == 1:
        # `struct` refuses a wrong count and a number out of range, and takes half of NumPy's time.
        return struct.pack(f"{nesting[0]}{dtype.char}", *_read_integers(text))
    if dtype.kind in "iu" and len(nesting) == 2:
        array = np.array(_read_rows_of_integers(text), dtype)
        if array.shape == nesting:
            return array.tobytes()
    elif (view := memoryview(text))[0] == ord("[") and (numbers := JsonNumbers(view)).shape == nesting:
        return as_bytes(numbers.load(tensor)).tobytes()
    raise ValueError("the list is not nested as the first one was")
