"""Arrays as a codec writes them. An array of byte strings has the dtype `object`."""

from collections.abc import Mapping
from typing import Any

from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, find_dtype
from padserve.core.memory import as_bytes
from padserve.errors import TooLarge
from padserve.formats.codecs.base import Codec
from padserve.formats.payloads import MAX_LIST_ELEMENTS, PLACEHOLDER, Content, Part, Strings, join_strings
from padserve.formats.schemas.requests import STRINGS

_WORST_ESCAPE = len(r"\u0000")
_COPIED_BYTES = 1 << 14
"""Up to here a copy is quicker to make than a view."""


def dtype_name(array: Array) -> str:
    return STRINGS if array.dtype.hasobject else find_dtype(array.dtype).name


def content_of(array: Array, as_list: bool, as_text: bool = False) -> Content | Strings:
    if array.dtype.hasobject:
        return Strings(array.ravel().tolist(), as_text)
    return Content(as_bytes(array).data, find_dtype(array.dtype), as_list)


def raw_bytes(array: Array) -> Part:
    """As Open Inference sends a tensor in binary. A large array that is in C order is not copied."""
    if array.dtype.hasobject:
        return join_strings(array.flat)
    return array.tobytes() if array.nbytes <= _COPIED_BYTES else as_bytes(array).data


def held_bytes(array: Array) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)


def encoding_bytes(codec: Codec, array: Array, as_list: bool) -> int:
    if array.dtype.hasobject:
        return held_bytes(array) * (_WORST_ESCAPE if as_list else 2)
    if as_list and array.size > MAX_LIST_ELEMENTS:
        raise TooLarge(
            f"the reply or its batch has a list of {array.size} elements, past the limit of {MAX_LIST_ELEMENTS}"
        )
    return codec.encoding_bytes(Descriptor(find_dtype(array.dtype).name, array.shape), as_list)


def encode_arrays(
    codec: Codec, document: Mapping[str, Any], key: str, arrays: Mapping[str, Array], as_list: bool
) -> list[Part]:
    """The document, with a map of tensors by name under `key`."""
    tensors = {name: {"dtype": dtype_name(a), "shape": a.shape, "data": PLACEHOLDER} for name, a in arrays.items()}
    contents = [content_of(array, as_list) for array in arrays.values()]
    return codec.assemble(codec.frame({**document, key: tensors}), contents)
