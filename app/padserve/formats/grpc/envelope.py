"""ModelInfer's request and reply. In both, tensors are described in field 5, and raw contents follow at the end."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, TooLarge
from padserve.formats.arrays import dtype_name, raw_bytes
from padserve.formats.grpc import contents, messages, wire
from padserve.formats.open_inference import InferInput, InferRequest, datatype
from padserve.formats.payloads import BytesPayload, Part, Payload

MAX_HEAD_BYTES = 1 << 18
"""The limit on a message without its tensors' elements. Parsed, it may take dozens of times as much."""
_MOST_FIELDS = 1024
_ID, _PARAMETERS, _TENSORS, _CONTENTS = 3, 4, 5, 5
_SIZE = "binary_data_size"
_RAW = {"InferRequest": 7, "InferResponse": 6}


class Envelope(NamedTuple):
    """A message that is parsed but for its tensors' elements, which stay where they lie."""

    view: memoryview
    head: Any
    tensors: Sequence[Any]
    typed: Sequence[Sequence[contents.Span]]
    """For each tensor, where its typed contents lie."""
    raw: Sequence[contents.Span]
    key: tuple[bytes, tuple[contents.Span, ...]]
    """Two raw messages with the same key differ in their `id` and their elements alone."""

    def describe(self) -> list[dict[str, Any]]:
        """The tensors as REST spells them."""
        return [
            {"name": each.name, "datatype": each.datatype, "shape": each.shape[:], **_parameters_of(each)}
            for each in self.tensors
        ]

    def reading_bytes(self, tensors: Sequence[InferInput]) -> int:
        sizes = [sum([end - start for start, end in spans]) for spans in self.typed]
        return sum([contents.reading_bytes(t.datatype, size) for t, size in zip(tensors, sizes, strict=True) if size])

    def fill(self, tensors: Sequence[InferInput], group: str) -> list[InferInput]:
        """`tensors` are those of `describe`, validated. They come back with their data."""
        if self.raw and (len(self.raw) != len(tensors) or any(end > at for spans in self.typed for at, end in spans)):
            raise InvalidRequest(
                f"there are {len(self.raw)} raw contents for {len(tensors)} {group}; all must be raw, or all typed",
                group,
            )
        payloads: Sequence[Payload] = [BytesPayload(self.view[start:end], start) for start, end in self.raw] or [
            contents.read_contents(self.view, spans, tensor.datatype, f"{group}.{index}.contents")
            for index, (tensor, spans) in enumerate(zip(tensors, self.typed, strict=True))
        ]
        return [tensor.model_copy(update={"data": data}) for tensor, data in zip(tensors, payloads, strict=True)]


def open_envelope(kind: str, view: memoryview) -> Envelope:
    rest: list[Part] = []
    ids, raw, typed = [], [], []
    for number, framing, start, value, end in wire.fields(view, 0, len(view), _MOST_FIELDS):
        if framing == wire.SIZED and number == _RAW[kind]:
            raw.append((value, end))
        elif framing == wire.SIZED and number == _TENSORS:
            kept, spans = _without_contents(view, value, end)
            rest += wire.sized_field(_TENSORS, kept) if spans else [view[start:end]]
            typed.append(spans)
        elif number == _ID:
            ids.append(view[start:end])
        else:
            rest.append(view[start:end])
    check_head(sum(map(len, rest + ids)))
    text = b"".join(rest)
    head = messages.read(kind, b"".join([text, *ids]))
    key = text, (*raw, *(span for spans in typed for span in spans))
    return Envelope(view, head, head.inputs if kind == "InferRequest" else head.outputs, typed, raw, key)


def model_of(view: memoryview) -> tuple[str, str]:
    """A request's model and version, with nothing else parsed."""
    request = _read_fields(view, range(_ID))
    return request.model_name, request.model_version


def id_of(view: memoryview) -> str:
    """A request's `id`, or "" if it has none."""
    return str(_read_fields(view, [_ID]).id)


def sequence_of(view: memoryview) -> object:
    """A request's `sequence_id`, if it has one."""
    return messages.read_parameters(_read_fields(view, [_PARAMETERS]).parameters).get("sequence_id")


def _read_fields(view: memoryview, numbers: Container[int]) -> Any:
    """An `InferRequest` in which only the fields with these numbers are set."""
    fields = wire.fields(view, 0, len(view), _MOST_FIELDS)
    wanted = [view[start:end] for number, _, start, _, end in fields if number in numbers]
    check_head(sum(map(len, wanted)))
    return messages.read("InferRequest", b"".join(wanted))


def check_head(size: int) -> None:
    if size > MAX_HEAD_BYTES:
        raise TooLarge(f"the message's names, shapes and parameters are past the limit of {MAX_HEAD_BYTES} bytes")


def _without_contents(view: memoryview, start: int, end: int) -> tuple[list[Part], list[contents.Span]]:
    kept: list[Part] = []
    spans = []
    for number, framing, begin, value, stop in wire.fields(view, start, end, _MOST_FIELDS // 16):
        if framing == wire.SIZED and number == _CONTENTS:
            spans.append((value, stop))
        else:
            kept.append(view[begin:stop])
    return kept, spans


def _parameters_of(holder: Any) -> dict[str, Any]:
    """REST's `binary_data_size` means nothing here."""
    if not holder.parameters:
        return {}
    return {"parameters": {k: v for k, v in messages.read_parameters(holder.parameters).items() if k != _SIZE}}


def read_request(envelope: Envelope) -> InferRequest:
    """The request, validated under the rules of a REST request. Its inputs have no data yet."""
    head = envelope.head
    outputs = [{"name": each.name, **_parameters_of(each)} for each in head.outputs]
    document = {"id": head.id or None, "inputs": envelope.describe(), "outputs": outputs, **_parameters_of(head)}
    return InferRequest.parse(document)


def describe(name: str, array: Array) -> dict[str, Any]:
    return {"name": name, "datatype": datatype(dtype_name(array)), "shape": array.shape}


def with_raw(kind: str, head: bytes, arrays: Iterable[Array]) -> bytes:
    """`head`, the message so far, followed by each array as raw contents."""
    parts: list[Part] = [head]
    for array in arrays:
        parts += wire.sized_field(_RAW[kind], [raw_bytes(array)])
    return b"".join(parts)


def with_typed(head: bytes, described: Iterable[Mapping[str, Any]], arrays: Iterable[Array]) -> bytes:
    """`head`, a reply with no tensor in it, followed by each tensor with typed contents."""
    parts: list[Part] = [head]
    for fields, array in zip(described, arrays, strict=True):
        about = messages.write("Tensor", **fields)
        elements = contents.write_contents(dtype_name(array), np.ascontiguousarray(array))
        parts += wire.sized_field(_TENSORS, [about, *wire.sized_field(_CONTENTS, elements)])
    return b"".join(parts)
