"""Requests and replies of the Open Inference Protocol, with Triton's binary tensor extension."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import StrictStr, model_validator

from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor, Shape
from padserve.core.dtypes import Array, find_dtype
from padserve.core.schema import Schema
from padserve.errors import InvalidRequest, MalformedBody
from padserve.formats.arrays import content_of, encoding_bytes
from padserve.formats.codecs.json import JSON
from padserve.formats.inference_heads import Layout, read_head
from padserve.formats.payloads import PLACEHOLDER, BytesPayload, Part, Strings, join_strings
from padserve.formats.schemas.requests import STRINGS, AnyDTypeName, Data, Tensor, at_most

HEADER_LENGTH = b"inference-header-content-length"
_MOST_TENSORS = 256
_reply_layouts: BoundedCache[tuple[bytes, int], Layout] = BoundedCache(1024)
_UNSUPPORTED = {
    "shared_memory_region": "padserve has no shared memory extension; send and receive tensors in the body",
    "classification": "padserve has no classification extension",
}


class Signature(NamedTuple):
    """A model's input or output, as its metadata gives it."""

    name: str
    datatype: str
    shape: list[int]
    is_optional: bool = False


class InferInput(Schema):
    name: StrictStr
    shape: Shape
    datatype: AnyDTypeName
    parameters: dict[str, Any] | None = None
    data: Data = None


class InferOutput(Schema):
    name: StrictStr
    parameters: dict[str, Any] | None = None


class InferRequest(Schema):
    """`parameters` that padserve does not know are ignored."""

    id: StrictStr | None = None
    model_name: StrictStr | None = None
    model_version: StrictStr | None = None
    parameters: dict[str, Any] | None = None
    inputs: Annotated[list[InferInput], at_most(_MOST_TENSORS, "inputs")]
    outputs: Annotated[list[InferOutput], at_most(_MOST_TENSORS, "outputs")] | None = None

    @model_validator(mode="after")
    def _refuse_extensions(self) -> Self:
        holders: dict[str, Any] = {"": self}
        for group, tensors in (("inputs", self.inputs), ("outputs", self.outputs or [])):
            holders |= {f"{group}.{index}.": tensor for index, tensor in enumerate(tensors)}
        for place, holder in holders.items():
            for key in _UNSUPPORTED.keys() & (holder.parameters or {}):
                if holder.parameters[key]:
                    field = f"{place}parameters.{key}"
                    raise InvalidRequest(f"{field} is refused: {_UNSUPPORTED[key]}", field)
        return self

    def tensors(self, binary: memoryview, offset: int, names: Sequence[str] | None) -> dict[str, Tensor]:
        """The inputs by name. `binary` is what follows the JSON, at `offset` in the body.

        A model with one input takes it under any name. With None for `names`, any are taken.
        """
        tensors = dict(zip([given.name for given in self.inputs], _with_data(self.inputs, binary, offset), strict=True))
        if names is not None and len(names) == len(self.inputs) == 1:
            return {names[0]: tensors.popitem()[1]}
        seen = set()
        for index, given in enumerate(self.inputs):
            if given.name in seen or (names is not None and given.name not in names):
                taken = f"; the model takes {', '.join(names)}" if names else ""
                raise InvalidRequest(
                    f"input {given.name[:40]!r} is unknown or given twice{taken}", f"inputs.{index}.name"
                )
            seen.add(given.name)
        return tensors

    @property
    def is_binary_default(self) -> bool:
        return _read_binary((self.parameters or {}).get("binary_data_output", False))

    def wanted(self, names: Sequence[str] | None) -> dict[str, bool]:
        """The outputs to send, and whether each is binary. With None for `names`, it is empty if all are wanted."""
        default = self.is_binary_default
        wanted = {o.name: _read_binary((o.parameters or {}).get("binary_data", default)) for o in self.outputs or []}
        if names is not None:
            check_outputs(wanted, names)
        return wanted or dict.fromkeys(names or (), default)


def check_outputs(wanted: Iterable[str], names: Collection[str]) -> None:
    for name in wanted:
        if name not in names:
            raise InvalidRequest(f"there is no output {name[:40]!r}; the model gives {', '.join(names)}", "outputs")


def _read_binary(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InvalidRequest("binary_data and binary_data_output must be true or false", "parameters")
    return value


def _with_data(listed: Sequence[InferInput], binary: memoryview, offset: int) -> list[Tensor]:
    tensors, position = [], 0
    for index, given in enumerate(listed):
        data, size = given.data, (given.parameters or {}).get("binary_data_size")
        if size is not None:
            if type(size) is not int or size < 0 or data is not None:
                field = f"inputs.{index}"
                raise InvalidRequest(f"{field} takes data, or a binary_data_size of 0 or more", f"{field}.parameters")
            data = BytesPayload(binary[position : position + size], offset + position)
            position += size
        tensors.append(Tensor.model_construct(dtype=given.datatype, shape=given.shape, data=data))
    if position != len(binary):
        raise MalformedBody(f"{len(binary)} bytes follow the JSON, which is not the sum of binary_data_size")
    return tensors


def read_outputs(body: memoryview, text_bytes: int) -> dict[str, Array]:
    """Of another server's reply, whose keys beyond the protocol's are passed over."""
    key = read_head(body, b"%d" % text_bytes).key, len(body) - text_bytes
    if layout := _reply_layouts.get(key):
        return layout.arrays(body, text_bytes)
    document = JSON.decode(body[:text_bytes])
    outputs = document.get("outputs") if isinstance(document, dict) else None
    if not outputs or not isinstance(outputs, list) or not all(isinstance(output, dict) for output in outputs):
        raise MalformedBody("it has no list of outputs")
    listed = [InferInput.parse({key: output.get(key) for key in InferInput.model_fields}) for output in outputs]
    if any(-1 in output.shape for output in listed):
        raise MalformedBody("an output's shape has an open length")
    tensors = dict(
        zip([output.name for output in listed], _with_data(listed, body[text_bytes:], text_bytes), strict=True)
    )
    if key[0] and (layout := Layout.of(tensors, text_bytes)):
        _reply_layouts.remember(key, layout)
    return {name: tensor.array(name) for name, tensor in tensors.items()}


def split_body(body: memoryview, header_length: bytes | None) -> tuple[InferRequest, int]:
    """The request, and where its binary data begins."""
    if header_length is None:
        return InferRequest.parse(JSON.decode(body)), len(body)
    if not header_length.isdigit() or len(header_length) > 20 or int(header_length) > len(body):
        raise MalformedBody(f"Inference-Header-Content-Length must be a length within the body's {len(body)} bytes")
    return InferRequest.parse(JSON.decode(body[: int(header_length)])), int(header_length)


def datatype(dtype: str) -> str:
    if dtype == STRINGS:
        return dtype.upper()
    element = Descriptor(dtype, ()).element
    return element.inference_name or element.name.upper()


@cache
def _datatype_of(dtype: np.dtype[Any]) -> str:
    return datatype(STRINGS if dtype.hasobject else find_dtype(dtype).name)


def output_document(name: str, tensor: Descriptor, is_binary: bool) -> dict[str, Any]:
    """Triton's C++ client fails on `parameters` without a size, so a JSON output has none."""
    content = {"parameters": {"binary_data_size": tensor.nbytes}} if is_binary else {"data": PLACEHOLDER}
    return {"name": name, "datatype": datatype(tensor.dtype), "shape": list(tensor.shape), **content}


class InferBody:
    """A request or a reply made of arrays, which go under `key` of the document."""

    def __init__(
        self,
        document: Mapping[str, Any],
        key: str,
        arrays: Mapping[str, Array],
        is_binary: Mapping[str, bool],
        parameters: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self._document, self._key, self._arrays, self._is_binary, self._parameters = (
            document,
            key,
            arrays,
            is_binary,
            parameters,
        )
        self.encoding_bytes = sum(
            [
                encoding_bytes(JSON, a, not is_binary[n])
                for n, a in arrays.items()
                if not is_binary[n] or a.dtype.hasobject
            ]
        )

    def encode(self) -> tuple[list[Part], int | None]:
        """The parts, and the length of the JSON if binary data follows it."""
        tensors, listed, binary = [], [], list[Part]()
        for name, array in self._arrays.items():
            tensor: dict[str, Any] = {"name": name, "datatype": _datatype_of(array.dtype), "shape": array.shape}
            parameters, content = self._parameters.get(name), content_of(array, as_list=True, as_text=True)
            if self._is_binary[name]:
                binary.append(join_strings(content.values) if isinstance(content, Strings) else content.view)
                parameters = {**(parameters or {}), "binary_data_size": len(binary[-1])}
            else:
                tensor["data"] = PLACEHOLDER
                listed.append(content)
            tensors.append(tensor | {"parameters": parameters} if parameters else tensor)
        parts = JSON.assemble(JSON.frame({**self._document, self._key: tensors}), listed)
        return parts + binary, sum(map(len, parts)) if binary else None
