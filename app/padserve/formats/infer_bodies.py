"""Open Inference's REST bodies as arrays: writing a request or a reply, and reading another server's reply."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from padserve.core.dtypes import Array, find_dtype
from padserve.errors import MalformedBody
from padserve.formats.arrays import content_of, encoding_bytes, raw_bytes
from padserve.formats.codecs.json import JSON
from padserve.formats.open_inference import InferInput, InferResult, datatype, own_parameters, with_data
from padserve.formats.payloads import PLACEHOLDER, Part
from padserve.formats.schemas.requests import MAX_NAME_LENGTH, STRINGS


def write_body(
    opening: bytes,
    arrays: Mapping[str, Array],
    is_binary: Mapping[str, bool],
    parameters: Mapping[str, Mapping[str, Any]],
) -> tuple[list[Part], int | None]:
    """A request's or a reply's parts, and the length of its JSON if binary data follows that.

    `opening` is the JSON up to its list of tensors, which comes last. `is_binary` names those to write.
    """
    entries, listed, binary = [], [], list[Part]()
    for name, as_bytes in is_binary.items():
        array, size = arrays[name], None
        if as_bytes:
            binary.append(data := raw_bytes(array))
            size = len(data)
        else:
            listed.append(content_of(array, as_list=True, as_text=True))
        if name in parameters:
            entries.append(_entry(name, array.dtype, array.shape, size, parameters[name]))
        else:
            entries.append(_plain_entry(name, array.dtype, array.shape, size))
    text = b"%b[%b]}" % (opening, b",".join(entries))
    if not listed:
        return [text, *binary], len(text)
    parts = JSON.assemble(JSON.split(text), listed)
    return parts + binary, sum(map(len, parts)) if binary else None


def writing_bytes(arrays: Mapping[str, Array], is_binary: Mapping[str, bool]) -> int:
    """The memory that `write_body` takes."""
    total = 0
    for name, as_bytes in is_binary.items():
        if not as_bytes or arrays[name].dtype.hasobject:
            total += encoding_bytes(JSON, arrays[name], as_list=not as_bytes)
    return total


def opening_of(fields: Mapping[str, Any], key: str) -> bytes:
    """For a message with these fields, and its tensors under `key`."""
    return JSON.encode({**fields, key: []}).removesuffix(b"[]}")


def _entry(
    name: str,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    size: int | None,
    parameters: Mapping[str, Any] | None = None,
) -> bytes:
    """A tensor's JSON. `size` is that of its binary data, or None if a list is to be put in."""
    entry = {"name": name, "datatype": datatype(STRINGS if dtype.hasobject else find_dtype(dtype).name), "shape": shape}
    if size is not None:
        return JSON.encode(entry | {"parameters": {**(parameters or {}), "binary_data_size": size}})
    # Triton's C++ client fails on `parameters` without a size, so an empty table is left out.
    return JSON.encode(entry | {"data": PLACEHOLDER} | ({"parameters": parameters} if parameters else {}))


_plain_entry = lru_cache(2048)(_entry)


def read_reply(body: memoryview, text_bytes: int) -> InferResult:
    """Another server's, whose keys beyond the protocol's are passed over."""
    document = JSON.decode(body[:text_bytes])
    outputs = document.get("outputs") if isinstance(document, dict) else None
    if not isinstance(outputs, list) or not all(isinstance(output, dict) for output in outputs):
        raise MalformedBody("it has no list of outputs")
    listed = [InferInput.parse({key: output.get(key) for key in InferInput.model_fields}) for output in outputs]
    check_reply_outputs(listed)
    names = [output.name for output in listed]
    tensors = dict(zip(names, with_data(listed, body[text_bytes:], text_bytes), strict=True))
    arrays = {name: tensor.array(name) for name, tensor in tensors.items()}
    parameters = document.get("parameters")
    reply = reply_of(document.get("model_version"), parameters if isinstance(parameters, dict) else {}, listed)
    return reply._replace(outputs=arrays)


def reply_of(version: Any, parameters: Mapping[str, Any], outputs: list[InferInput]) -> InferResult:
    """All of a reply but its tensors."""
    by_output = {output.name: own for output in outputs if (own := own_parameters(output.parameters or {}))}
    reply = InferResult({}, str(version or "")[:MAX_NAME_LENGTH], own_parameters(parameters), by_output)
    JSON.encode(reply[1:])  # It raises a ValueError for text that no client could be sent.
    return reply


def check_reply_outputs(outputs: list[InferInput]) -> None:
    if not outputs or len({output.name for output in outputs}) < len(outputs):
        raise MalformedBody("it has no outputs, or names one twice")
    if any(-1 in output.shape for output in outputs):
        raise MalformedBody("an output's shape has an open length")
