"""Requests and replies of the Open Inference Protocol, with Triton's binary tensor extension."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import StrictStr, model_validator

from padserve.core.descriptor import Descriptor, Shape
from padserve.core.schema import Schema
from padserve.errors import InvalidRequest, MalformedBody
from padserve.formats.codecs.json import JSON
from padserve.formats.payloads import PLACEHOLDER, BytesPayload
from padserve.formats.schemas.requests import STRINGS, AnyDTypeName, Data, Tensor, at_most

HEADER_LENGTH = b"inference-header-content-length"
_MOST_TENSORS = 8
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

    def tensors(self, binary: memoryview, offset: int, names: Sequence[str]) -> dict[str, Tensor]:
        """The inputs by name. `binary` is what follows the JSON, at `offset` in the body.

        A model with one input takes it under any name.
        """
        tensors, position = {}, 0
        for index, given in enumerate(self.inputs):
            field, data = f"inputs.{index}", given.data
            name = names[0] if len(names) == len(self.inputs) == 1 else given.name
            if name not in names or name in tensors:
                raise InvalidRequest(
                    f"input {given.name[:40]!r} is unknown or given twice; the model takes {', '.join(names)}",
                    f"{field}.name",
                )
            size = (given.parameters or {}).get("binary_data_size")
            if size is not None:
                if type(size) is not int or size < 0 or data is not None:
                    raise InvalidRequest(
                        f"{field} takes data, or a binary_data_size of 0 or more", f"{field}.parameters"
                    )
                data = BytesPayload(binary[position : position + size], offset + position)
                position += size
            tensors[name] = Tensor.model_construct(dtype=given.datatype, shape=given.shape, data=data)
        if position != len(binary):
            raise MalformedBody(f"{len(binary)} bytes follow the JSON, which is not the sum of binary_data_size")
        return tensors

    def wanted(self, names: Sequence[str]) -> dict[str, bool]:
        """The outputs to send, and whether each is binary."""
        default = (self.parameters or {}).get("binary_data_output", False)
        wanted = {output.name: (output.parameters or {}).get("binary_data", default) for output in self.outputs or []}
        for name in wanted.keys() - set(names):
            raise InvalidRequest(f"there is no output {name[:40]!r}; the model gives {', '.join(names)}", "outputs")
        wanted = wanted or dict.fromkeys(names, default)
        if not all(isinstance(is_binary, bool) for is_binary in wanted.values()):
            raise InvalidRequest("binary_data and binary_data_output must be true or false", "parameters")
        return wanted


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


def output_document(name: str, tensor: Descriptor, is_binary: bool) -> dict[str, Any]:
    """Triton's C++ client fails on `parameters` without a size, so a JSON output has none."""
    content = {"parameters": {"binary_data_size": tensor.nbytes}} if is_binary else {"data": PLACEHOLDER}
    return {"name": name, "datatype": datatype(tensor.dtype), "shape": list(tensor.shape), **content}
