"""A request of the Open Inference Protocol, with Triton's binary tensor extension."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import StrictStr

from padserve.core.descriptor import Shape
from padserve.core.dtypes import DTYPES, Array
from padserve.core.quantization import Quantization
from padserve.core.schema import Schema
from padserve.errors import InvalidRequest, MalformedBody
from padserve.formats.codecs.json import JSON
from padserve.formats.payloads import BytesPayload
from padserve.formats.schemas.requests import MAX_INPUTS, STRINGS, AnyDTypeName, Data, Tensor, TensorName, Text, at_most

HEADER_LENGTH = b"inference-header-content-length"
_ENCODING_PARAMETERS = frozenset({"binary_data", "binary_data_output", "binary_data_size"})
_UNSUPPORTED = {
    "shared_memory_region": "padserve has no shared memory extension; send and receive tensors in the body",
    "classification": "padserve has no classification extension, and no upstream that speaks this request's protocol",
}


class Signature(NamedTuple):
    """A model's input or output, as its metadata gives it."""

    name: str
    datatype: str
    shape: list[int]
    is_optional: bool = False
    parameters: Mapping[str, Any] = {}


@dataclass(eq=False)
class InferCall:
    """What a request asks of a model, at any door: all but its id, its version and its inputs."""

    wanted: Mapping[str, bool] = field(default_factory=dict)
    """The outputs to send, and whether each is binary. For a gateway it may be empty, which stands for all."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    input_parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    quantizations: Mapping[str, Quantization] = field(default_factory=dict)
    is_binary_default: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    """What a gateway sends on to its upstream, by name in lower case."""
    output_parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What a gateway sends with each wanted output."""
    batch_id: str = ""
    """What a gateway sends as the request's id."""
    is_kept: bool = False
    """Whether a door reuses it for later requests, which then have the same model, input names, dtypes and shapes."""

    def __post_init__(self) -> None:
        self.parameters = own_parameters(self.parameters)
        by_input = {name: own_parameters(given) for name, given in self.input_parameters.items()}
        self.input_parameters = {name: given for name, given in by_input.items() if given}
        priority = self.parameters.get("priority")
        self.priority = priority if type(priority) is int and priority > 0 else 0
        """As in Triton, the lowest goes first, and 0 stands for the model's default."""
        self.is_in_sequence = bool(self.parameters.get("sequence_id"))
        self.can_be_batched = not (self.is_in_sequence or self.output_parameters)

    def choose(self, outputs: Mapping[str, Array]) -> Mapping[str, Array]:
        return {name: outputs[name] for name in self.wanted} or outputs

    @cached_property
    def parameters_text(self) -> bytes:
        """The same for calls whose parameters are the same, in any order."""
        try:
            return json.dumps([self.parameters, self.input_parameters], sort_keys=True, ensure_ascii=False).encode()
        except (TypeError, ValueError, RecursionError):
            raise InvalidRequest(
                "parameters may hold only what JSON can: no bytes, and no broken text", "parameters"
            ) from None


class InferResult(NamedTuple):
    outputs: dict[str, Array]
    version: str
    """The version of the model that gave the outputs."""
    parameters: Mapping[str, Any] = {}
    output_parameters: Mapping[str, Mapping[str, Any]] = {}
    url: str = ""
    """For a gateway, the address of the replica that gave the outputs."""


def own_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters, without those that only say how a message is encoded."""
    return {key: value for key, value in parameters.items() if key not in _ENCODING_PARAMETERS}


class InferInput(Schema):
    name: TensorName
    shape: Shape
    datatype: AnyDTypeName
    parameters: dict[str, Any] | None = None
    data: Data = None


class InferOutput(Schema):
    name: TensorName
    parameters: dict[str, Any] | None = None


class InferRequest(Schema):
    """`parameters` that padserve does not know are ignored."""

    id: Text | None = None
    model_name: StrictStr | None = None
    model_version: StrictStr | None = None
    parameters: dict[str, Any] | None = None
    inputs: Annotated[list[InferInput], at_most(MAX_INPUTS, "inputs")]
    outputs: Annotated[list[InferOutput], at_most(MAX_INPUTS, "outputs")] | None = None

    @property
    def sequence_id(self) -> Any:
        return (self.parameters or {}).get("sequence_id")

    @property
    def shapes(self) -> dict[str, Sequence[int]]:
        return {given.name: given.shape for given in self.inputs}

    @property
    def can_be_batched(self) -> bool:
        """False if it uses a sequence or classification. It should then pass through to a server that has those."""
        return not self.sequence_id and not any(
            (each.parameters or {}).get("classification") for each in self.outputs or ()
        )

    def refuse_extensions(self, has_upstream: bool) -> None:
        """`classification` is left to an upstream that speaks the request's protocol."""
        holders: dict[str, Any] = {"": self}
        for group, tensors in (("inputs", self.inputs), ("outputs", self.outputs or [])):
            holders |= {f"{group}.{index}.": tensor for index, tensor in enumerate(tensors)}
        for place, holder in holders.items():
            for key in _UNSUPPORTED.keys() & (holder.parameters or {}):
                if holder.parameters[key] and not (has_upstream and key == "classification"):
                    path = f"{place}parameters.{key}"
                    raise InvalidRequest(f"{path} is refused: {_UNSUPPORTED[key]}", path)

    def tensors(self, binary: memoryview, offset: int, names: Sequence[str] | None) -> dict[str, Tensor]:
        """The inputs by name. `binary` is what follows the JSON, at `offset` in the body.

        A model with one input takes it under any name. With None for `names`, any are taken.
        """
        tensors = dict(zip([given.name for given in self.inputs], with_data(self.inputs, binary, offset), strict=True))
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

    def call(self, output_names: Sequence[str] | None, headers: Mapping[str, str]) -> InferCall:
        """What the request asks of a model with these outputs. With None for `output_names`, any may be wanted."""
        default = _read_binary((self.parameters or {}).get("binary_data_output", False))
        wanted = {o.name: _read_binary((o.parameters or {}).get("binary_data", default)) for o in self.outputs or []}
        if output_names is not None:
            check_outputs(wanted, output_names)
            wanted = wanted or dict.fromkeys(output_names, default)
        by_input = {given.name: given.parameters for given in self.inputs if given.parameters}
        classified = {
            each.name: own_parameters(each.parameters)
            for each in self.outputs or ()
            if each.parameters and each.parameters.get("classification")
        }
        return InferCall(
            wanted,
            self.parameters or {},
            by_input,
            is_binary_default=default,
            headers=headers,
            output_parameters=classified,
        )


def check_outputs(wanted: Iterable[str], names: Collection[str]) -> None:
    for name in wanted:
        if name not in names:
            raise InvalidRequest(f"there is no output {name[:40]!r}; the model gives {', '.join(names)}", "outputs")


def _read_binary(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InvalidRequest("binary_data and binary_data_output must be true or false", "parameters")
    return value


def with_data(listed: Sequence[InferInput], binary: memoryview, offset: int) -> list[Tensor]:
    tensors, position = [], 0
    for index, given in enumerate(listed):
        data, size = given.data, (given.parameters or {}).get("binary_data_size")
        if size is not None:
            if type(size) is not int or size < 0 or data is not None:
                path = f"inputs.{index}"
                raise InvalidRequest(f"{path} takes data, or a binary_data_size of 0 or more", f"{path}.parameters")
            data = BytesPayload(binary[position : position + size], offset + position)
            position += size
        tensors.append(Tensor.model_construct(dtype=given.datatype, shape=given.shape, data=data))
    if position != len(binary):
        raise MalformedBody(f"{len(binary)} bytes follow the JSON, which is not the sum of binary_data_size")
    return tensors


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
    element = DTYPES[dtype]
    return element.inference_name or element.name.upper()
