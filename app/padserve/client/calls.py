"""Each route as a request to send and a way to read its reply. The clients make their methods of these functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Never, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays import check_out, to_array, to_arrays, to_quantization
from padserve.api.graph import Graph
from padserve.api.keywords import named_arguments, take, take_options
from padserve.api.types import (
    Amounts,
    Axes,
    ConvolutionResult,
    DTypeName,
    FitLike,
    KernelReachResult,
    Layers,
    PlanResult,
    QuantizationLike,
    Value,
    Values,
)
from padserve.core.batch import Collation
from padserve.core.calculators import Convolution, KernelReach
from padserve.core.descriptor import Descriptor, TensorSpec, describe
from padserve.core.dtypes import Array, find_dtype
from padserve.core.layer import LayerFields
from padserve.core.memory import as_bytes
from padserve.formats.codecs.base import tensor_document
from padserve.formats.codecs.media import BYTES
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import Content, Part

_Result = TypeVar("_Result")


class Call(NamedTuple, Generic[_Result]):
    path: str
    parts: Sequence[Part] | None = None
    """The body of a POST. A tensor's part is a view of the caller's array."""
    read: Callable[[Any], _Result] = lambda document: document
    media_type: bytes = MSGPACK.media_type


class Inspection(TypedDict):
    format: str
    operators: list[dict[str, Any]]


class Health(TypedDict):
    status: str
    version: str
    limits: dict[str, float]
    backends: list[dict[str, Any]]


def pad(
    tensor: ArrayLike,
    paddings: Amounts | None = None,
    *,
    fit: FitLike | None = None,
    axes: Axes | None = None,
    dialect: str | None = None,
    mode: str | None = None,
    pad_value: Value | None = None,
    real_pad_value: Value | None = None,
    channel_values: Values | None = None,
    layers: Layers | None = None,
    model: str | None = None,
    quantization: QuantizationLike | None = None,
    dtype: DTypeName | None = None,
    backend: str | None = None,
    threads: int | None = None,
    out: Array | None = None,
    **unknown: Never,
) -> Call[Array]:
    """As `padserve.pad`; `model=` names one of the server's models in place of the layer."""
    fields = named_arguments(locals(), but=("tensor", "quantization", "dtype", "out"))
    document, content = _tensor(to_array(tensor, dtype), dtype, quantization)

    def read(reply: Any) -> Array:
        result = _array(reply["tensor"])
        if out is None:
            return result
        check_out(out, Descriptor(reply["tensor"]["dtype"], result.shape))
        out[...] = result
        return out

    frame = MSGPACK.frame({**_layer_fields(fields), "tensor": document})
    return Call("/v1/pad", MSGPACK.assemble(frame, [content]), read)


def collate(
    tensors: Iterable[ArrayLike],
    *,
    fit: FitLike | None = None,
    axes: Axes | None = None,
    mode: str | None = None,
    pad_value: Value | None = None,
    real_pad_value: Value | None = None,
    channel_values: Values | None = None,
    mask: bool | DTypeName | None = None,
    quantization: QuantizationLike | None = None,
    dtype: DTypeName | None = None,
    backend: str | None = None,
    threads: int | None = None,
    **unknown: Never,
) -> Call[Array | tuple[Array, Array]]:
    """As `padserve.collate`."""
    fields = named_arguments(locals(), but=("tensors", "quantization", "dtype"))
    chosen = _backend(fields)
    documents, contents = zip(*(_tensor(a, dtype, quantization) for a in to_arrays(tensors, dtype)), strict=True)

    def read(reply: Any) -> Array | tuple[Array, Array]:
        return (_array(reply["tensor"]), _array(reply["mask"])) if "mask" in reply else _array(reply["tensor"])

    frame = MSGPACK.frame({**Collation.parse(fields).to_json(), **chosen, "tensors": documents})
    return Call("/v1/collate", MSGPACK.assemble(frame, contents), read)


def plan(
    shape: Sequence[int] | None = None,
    dtype: DTypeName | None = None,
    paddings: Amounts | None = None,
    *,
    fit: FitLike | None = None,
    axes: Axes | None = None,
    dialect: str | None = None,
    mode: str | None = None,
    pad_value: Value | None = None,
    real_pad_value: Value | None = None,
    channel_values: Values | None = None,
    layers: Layers | None = None,
    model: str | None = None,
    quantization: QuantizationLike | None = None,
    backend: str | None = None,
    threads: int | None = None,
    **unknown: Never,
) -> Call[PlanResult]:
    """What `pad` would give for a tensor of this shape and dtype: the reply of `/v1/plan`."""
    fields = named_arguments(locals())
    tensor = TensorSpec.parse(take(fields, "shape", "dtype", "quantization"))
    return _post("/v1/plan", {**_layer_fields(fields), "tensor": tensor.to_json()})


def inspect(model: bytes | str | Path) -> Call[Inspection]:
    """The pad operators of a TFLite or ONNX model, given as its bytes or its path."""
    data = Path(model).read_bytes() if isinstance(model, str | Path) else model
    return Call("/v1/inspect", [data], media_type=BYTES)


def padding_calculator(
    size: int,
    processed_elements: int,
    *,
    accessed_elements: int | None = None,
    access_offset: int | None = None,
    border_mode: str | None = None,
    border_size: int | None = None,
    option: str | None = None,
    **unknown: Never,
) -> Call[KernelReachResult]:
    """How far a vectorised kernel reaches past a tensor's edge."""
    return _post("/v1/padding-calculator", KernelReach.parse(named_arguments(locals())).to_json())


def conv_padding(
    shape: Sequence[int],
    kernel: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    dilation: int | Sequence[int] | None = None,
    scheme: str | None = None,
    **unknown: Never,
) -> Call[ConvolutionResult]:
    """The paddings and the output shape of a convolution."""
    return _post("/v1/padding-calculator/conv", Convolution.parse(named_arguments(locals())).to_json())


def health() -> Call[Health]:
    """The server's state, limits and backends."""
    return Call("/health")


def models() -> Call[list[dict[str, Any]]]:
    """The server's named models."""
    return Call("/v1/models", read=lambda reply: reply["models"])


def _post(path: str, document: Mapping[str, Any]) -> Call[Any]:
    return Call(path, [MSGPACK.encode(document)])


def _backend(fields: dict[str, Any]) -> dict[str, Any]:
    """`threads` is checked and dropped: the server has its own."""
    return {"backend": take_options(fields).backend}


def _layer_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Through the schemas that the server uses, which also turns NumPy's values into plain ones."""
    document = _backend(fields) | take(fields, "model")
    if "layers" in fields:
        document["layers"] = [layer.to_json() for layer in Graph(fields.pop("layers")).layers]
    return document | LayerFields.parse(fields).to_json()


def _tensor(array: Array, dtype: Any, quantization: Any) -> tuple[dict[str, Any], Content]:
    tensor = describe(array.dtype if dtype is None else dtype, array.shape, to_quantization(quantization))
    return tensor_document(tensor), Content(as_bytes(array).data, tensor.element, as_list=False)


def _array(tensor: Mapping[str, Any]) -> Array:
    """A view of the reply's body, unless it lies unaligned there."""
    array = np.frombuffer(tensor["data"].view, find_dtype(tensor["dtype"]).numpy).reshape(tensor["shape"])
    return array if array.flags.aligned else array.copy()
