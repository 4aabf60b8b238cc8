"""Open Inference's REST bodies as arrays: writing a request or a reply, and reading another server's reply."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.json import encode as _quoted

from padserve.core.cache import BoundedCache
from padserve.core.dtypes import Array
from padserve.errors import MalformedBody
from padserve.formats.arrays import content_of, dtype_name, encoding_bytes, raw_bytes
from padserve.formats.codecs.json import JSON, write_numbers
from padserve.formats.heads import LONGEST_HEAD, PARSED_BYTES_PER_BYTE, Layout
from padserve.formats.open_inference import InferInput, InferResult, datatype, own_parameters, with_data
from padserve.formats.payloads import PIECE_ELEMENTS, PLACEHOLDER, Part, Strings, joined_length
from padserve.formats.schemas.requests import MAX_NAME_LENGTH

_known_replies: BoundedCache[Hashable, tuple[Layout, InferResult]] = BoundedCache(1024)
"""Validating a reply's JSON is a tenth of what a small batch costs."""


class Frame:
    """The JSON of a request or a reply. It holds for any tensors with the same names, dtypes and shapes but strings."""

    def __init__(
        self,
        fields: Mapping[str, Any],
        key: str,
        arrays: Mapping[str, Array],
        is_binary: Mapping[str, bool],
        parameters: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """The tensors are listed under `key`, after `fields`. `is_binary` names those of `arrays` to write."""
        entries = [_entry(name, arrays[name], as_bytes, parameters.get(name)) for name, as_bytes in is_binary.items()]
        self._opening, *self._after_lists = JSON.split(JSON.encode({**fields, key: entries})[1:])
        places = {name: place for place, name in enumerate(arrays)}
        self._listed = [places[name] for name, as_bytes in is_binary.items() if not as_bytes]
        self._dtypes = [array.dtype for array in arrays.values()]
        self._binary = [places[name] for name, as_bytes in is_binary.items() if as_bytes]

    def fill(self, arrays: Sequence[Array], message_id: str | None) -> tuple[list[Part], int | None]:
        """The body's parts, and the length of its JSON if binary data follows. `arrays` are in the same order."""
        parts: list[Part] = [self._open(message_id)]
        for place, after in zip(self._listed, self._after_lists, strict=True):
            parts += [*_as_list(arrays[place]), after]
        text_bytes = sum(map(len, parts)) if self._binary else None
        return [*parts, *[raw_bytes(arrays[place]) for place in self._binary]], text_bytes

    def join(self, elements: Sequence[Part], message_id: str | None) -> tuple[bytes, int | None]:
        """What `fill` gives, but in one piece, and from the bytes of small tensors of numbers."""
        if self._listed:
            parts, text_bytes = self.fill(list(map(np.frombuffer, elements, self._dtypes)), message_id)
            return b"".join(parts), text_bytes
        body = text = self._open(message_id)
        for place in self._binary:
            body += elements[place]
        return body, len(text)

    def _open(self, message_id: str | None) -> bytes:
        return b"{%b" % self._opening if message_id is None else b'{"id":%b,%b' % (_quoted(message_id), self._opening)


def _as_list(array: Array) -> list[Part]:
    if array.size <= PIECE_ELEMENTS and array.dtype.kind not in "Oc":
        return [write_numbers(array.ravel())]
    content = content_of(array, as_list=True, as_text=True)
    return [JSON.encode_strings(content)] if isinstance(content, Strings) else JSON.encode_content(content)


def writing_bytes(arrays: Mapping[str, Array], is_binary: Mapping[str, bool]) -> int:
    """The memory that `Frame.fill` takes."""
    total = 0
    for name, as_bytes in is_binary.items():
        if not as_bytes or arrays[name].dtype.hasobject:
            total += encoding_bytes(JSON, arrays[name], as_list=not as_bytes)
    return total


def _entry(name: str, array: Array, as_bytes: bool, parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    entry = {"name": name, "datatype": datatype(dtype_name(array)), "shape": array.shape}
    if as_bytes:
        size = joined_length(array.flat) if array.dtype.hasobject else array.nbytes
        return entry | {"parameters": {**(parameters or {}), "binary_data_size": size}}
    # Triton's C++ client fails on `parameters` without a size, so an empty table is left out.
    return entry | {"data": PLACEHOLDER} | ({"parameters": parameters} if parameters else {})


def read_reply(body: memoryview, text_bytes: int, request_id: str) -> InferResult:
    """Another server's, whose keys beyond the protocol's are passed over. It may repeat the `request_id`."""
    key = None
    if text_bytes <= LONGEST_HEAD:
        key = body[:text_bytes].tobytes().replace(b'"%b"' % request_id.encode(), b"", 1), len(body) - text_bytes
    if (known := _known_replies.get(key)) and (arrays := known[0].arrays(body, text_bytes)):
        return known[1]._replace(outputs=arrays)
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
    layout = Layout.of(tensors, arrays, text_bytes)
    if key and layout and not layout.lists and request_id not in repr(reply):
        _known_replies.remember(key, (layout, reply), PARSED_BYTES_PER_BYTE * text_bytes)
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
