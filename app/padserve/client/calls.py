"""Each route as a request to send and a way to read its reply. The clients make their methods of these functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from itertools import count
from pathlib import Path
from typing import Any, Generic, NamedTuple, NotRequired, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from padserve.api import batching, calculating
from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import read_batch, to_array
from padserve.api.graph import Graph
from padserve.api.keywords import given, spelled_out, take, take_options, to_quantization
from padserve.api.padding import read_plan
from padserve.api.samples import SampleBatch, are_samples
from padserve.api.types import (
    Amounts,
    Axes,
    ConvolutionKeywords,
    ConvolutionResult,
    DTypeName,
    KernelReachKeywords,
    KernelReachResult,
    PadKeywords,
    Pairs,
    PlanKeywords,
    PlanResult,
)
from padserve.core.calculators import Convolution, KernelReach
from padserve.core.descriptor import Descriptor, TensorSpec, describe
from padserve.core.dtypes import Array, find_dtype
from padserve.core.layer import LayerFields
from padserve.core.memory import as_bytes
from padserve.core.paddings import Paddings
from padserve.errors import PadError
from padserve.formats.codecs.base import tensor_document
from padserve.formats.codecs.media import BYTES
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import Content, Part

_Result = TypeVar("_Result")


class Call(NamedTuple, Generic[_Result]):
    """One request, and how its decoded reply becomes the method's result."""

    path: str
    parts: Sequence[Part] | None = None
    """The body of a POST. A tensor's part is a view of the caller's array."""
    read: Callable[[Any], _Result] = lambda document: document
    media_type: bytes = MSGPACK.media_type
    is_step: bool = False
    """Whether it is a step of a sequence, which changes its model's state."""
    on_refusal: Callable[[PadError], None] = lambda refusal: None
    """Sees the server's error first, and may raise a clearer one in its place."""


@dataclass(frozen=True)
class Calls(Generic[_Result]):
    """Several requests. `join` takes their results, and returns the method's result or further requests to send."""

    calls: "Sequence[Call[Any] | Calls[Any]]"
    join: "Callable[[list[Any]], _Result | Calls[_Result]]"


class Inspection(TypedDict):
    format: str
    operators: list[dict[str, Any]]
    letterbox: NotRequired[dict[str, Any]]


class Health(TypedDict):
    status: str
    version: str
    limits: dict[str, float]
    backends: list[dict[str, Any]]


@spelled_out
def pad(
    tensor: ArrayLike,
    paddings: Amounts | None = None,
    *,
    model: str | None = None,
    out: Array | None = None,
    return_paddings: bool = False,
    **keywords: Unpack[PadKeywords],
) -> Call[Array | tuple[Array, Pairs]]:
    """As `padserve.pad`; `model=` names one of the server's models in place of the layer."""
    fields = given({"paddings": paddings, "model": model, **keywords})
    dtype, quantization = fields.pop("dtype", None), fields.pop("quantization", None)
    document, content = send_tensor(to_array(tensor, dtype), dtype, quantization)

    def read(reply: Any) -> Array | tuple[Array, Pairs]:
        result = read_output(reply["tensor"], out)
        return (result, Paddings.of(reply["paddings"], result.shape)) if return_paddings else result

    frame = MSGPACK.frame({**_layer_fields(fields), "tensor": document})
    return Call("/v1/pad", MSGPACK.assemble(frame, [content]), read)


@wraps(batching.collate)
def collate(tensors: Any, *, offsets: Any = None, tuples: Any = None, **keywords: Any) -> Call[Any] | Calls[Any]:
    items = batching.batch_items(tensors, offsets, keywords.get("dtype"))
    if are_samples(items, tuples):
        by_key = SampleBatch(items, keywords | {"tuples": tuples})
        calls = [
            call._replace(on_refusal=partial(_raise_with_key, by_key, index))
            for index, call in enumerate(by_key.collate_each(_collate_arrays))
        ]
        return Calls(calls, by_key.join)
    return _collate_arrays(items, keywords)


def _raise_with_key(batch: SampleBatch, index: int, refusal: PadError) -> None:
    """Raises the refusal of the batch's request `index` inside `collate_each`, which adds the key to its message."""
    indexes = count()

    def refuse(column: Sequence[Any], fields: Mapping[str, Any]) -> None:
        if next(indexes) == index:
            raise refusal

    batch.collate_each(refuse)


def _collate_arrays(items: Sequence[Any], keywords: Mapping[str, Any]) -> Call[Any]:
    fields = given(keywords)
    dtype, out, return_paddings = (fields.pop(name, None) for name in ("dtype", "out", "return_paddings"))
    options, quantization, collation = batching.parse_collate(fields)
    arrays, _ = read_batch(tuple(items), dtype)
    documents, contents = zip(*(send_tensor(array, dtype, quantization) for array in arrays), strict=True)

    def read(reply: Any) -> Any:
        results: list[Any] = [read_output(reply["tensor"], out)]
        results += [read_array(reply["mask"])] if "mask" in reply else []
        results += [Paddings.for_items(reply["paddings"], results[0].shape)] if return_paddings else []
        return tuple(results) if len(results) > 1 else results[0]

    frame = MSGPACK.frame({**collation.to_json(), "backend": options.backend, "tensors": documents})
    return Call("/v1/collate", MSGPACK.assemble(frame, contents), read)


@spelled_out
def plan(
    shape: Sequence[int] | None = None,
    dtype: DTypeName | None = None,
    paddings: Amounts | None = None,
    *,
    model: str | None = None,
    **keywords: Unpack[PlanKeywords],
) -> Call[PlanResult]:
    """What `pad` would give for a tensor of this shape and dtype: the reply of `/v1/plan`."""
    fields = given({"paddings": paddings, "model": model, **keywords})
    tensor = TensorSpec.parse({"shape": shape, "dtype": dtype, **take(fields, "quantization")})
    return _post("/v1/plan", {**_layer_fields(fields), "tensor": tensor.to_json()}, read_plan)


def inspect(model: bytes | str | Path) -> Call[Inspection]:
    """The pad operators of a TFLite or ONNX model, given as its bytes or its path."""
    data = Path(model).read_bytes() if isinstance(model, str | Path) else model
    return Call("/v1/inspect", [data], media_type=BYTES)


@spelled_out
def padding_calculator(
    size: int, processed_elements: int, **keywords: Unpack[KernelReachKeywords]
) -> Call[KernelReachResult]:
    """How far a vectorised kernel reaches past a tensor's edge."""
    request = KernelReach.parse({"size": size, "processed_elements": processed_elements, **keywords})
    return _post("/v1/padding-calculator", request.to_json())


@spelled_out
def conv_padding(
    shape: Sequence[int], kernel: Axes, **keywords: Unpack[ConvolutionKeywords]
) -> Call[ConvolutionResult]:
    """The paddings and the output shape of a convolution."""
    request = Convolution.parse({"shape": shape, "kernel": kernel, **keywords})
    return _post("/v1/padding-calculator/conv", request.to_json(), partial(calculating.read_convolution, request))


def health() -> Call[Health]:
    """The server's state, limits and backends."""
    return Call("/health")


def models() -> Call[list[dict[str, Any]]]:
    """The server's named models."""
    return Call("/v1/models", read=lambda reply: reply["models"])


def _post(path: str, document: Mapping[str, Any], read: Callable[[Any], Any] = dict) -> Call[Any]:
    return Call(path, [MSGPACK.encode(document)], read)


def _layer_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """The keywords as a request's fields, checked by the server's schemas, which also make NumPy's values plain.

    `threads` is checked and dropped: the server has its own.
    """
    document = {"backend": take_options(fields).backend} | take(fields, "model")
    if "layers" in fields:
        document["layers"] = [layer.to_json() for layer in Graph(fields.pop("layers")).layers]
    return document | LayerFields.parse(fields).to_json()


def send_tensor(array: Array, dtype: Any, quantization: Any) -> tuple[dict[str, Any], Content]:
    tensor = describe(array.dtype if dtype is None else dtype, array.shape, to_quantization(quantization))
    return tensor_document(tensor), Content(as_bytes(array).data, tensor.element, as_list=False)


def read_output(tensor: Mapping[str, Any], out: Array | None) -> Array:
    result = read_array(tensor)
    if out is None:
        return result
    HOST.check_out(out, Descriptor(tensor["dtype"], result.shape))
    out[...] = result
    return out


def read_array(tensor: Mapping[str, Any]) -> Array:
    """A view of the reply's body, unless it lies unaligned there."""
    array = np.frombuffer(tensor["data"].view, find_dtype(tensor["dtype"]).numpy).reshape(tensor["shape"])
    return array if array.flags.aligned else array.copy()
