"""Each route as a request to send and a way to read its reply. Both clients share all of this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from padserve.arrays import check_out, to_array, to_arrays, to_quantization
from padserve.backends.base import as_bytes
from padserve.core.batch import Collation
from padserve.core.calculators import Convolution, KernelReach
from padserve.core.descriptor import Descriptor, TensorSpec, describe
from padserve.core.dtypes import Array, find_dtype
from padserve.core.layer import LayerFields
from padserve.formats.codec import tensor_document
from padserve.formats.media import BYTES
from padserve.formats.msgpack_codec import MSGPACK
from padserve.formats.payloads import Content, Part
from padserve.graph import Graph, Placement
from padserve.options import given, take

_Result = TypeVar("_Result")


class Call(NamedTuple):
    path: str
    parts: Sequence[Part] | None = None
    """The body of a POST. A tensor's part is a view of the caller's array."""
    read: Callable[[Any], Any] = lambda document: document
    media_type: bytes = MSGPACK.media_type


class Routes(ABC, Generic[_Result]):
    """`_Result` is a value for `Client`, and an awaitable of it for `AsyncClient`."""

    @abstractmethod
    def _send(self, call: Call) -> _Result: ...

    def pad(self, tensor: Any, paddings: Any = None, *, out: Any = None, **keywords: Any) -> _Result:
        """As `padserve.pad`; `model=` names one of the server's models in place of the layer."""
        fields = given({"paddings": paddings, **keywords})
        dtype, quantization = fields.pop("dtype", None), fields.pop("quantization", None)
        document, content = _tensor(to_array(tensor, dtype), dtype, quantization)

        def read(reply: Any) -> Array:
            result = _array(reply["tensor"])
            if out is None:
                return result
            check_out(out, Descriptor(reply["tensor"]["dtype"], result.shape))
            out[...] = result
            return out  # type: ignore[no-any-return]

        frame = MSGPACK.frame({**_layer_fields(fields), "tensor": document})
        return self._send(Call("/v1/pad", MSGPACK.assemble(frame, [content]), read))

    def collate(self, tensors: Iterable[Any], **keywords: Any) -> _Result:
        """As `padserve.collate`."""
        fields = given(keywords)
        dtype, quantization, backend = fields.pop("dtype", None), fields.pop("quantization", None), _backend(fields)
        documents, contents = zip(*(_tensor(a, dtype, quantization) for a in to_arrays(tensors, dtype)), strict=True)

        def read(reply: Any) -> Array | tuple[Array, Array]:
            return (_array(reply["tensor"]), _array(reply["mask"])) if "mask" in reply else _array(reply["tensor"])

        frame = MSGPACK.frame({**Collation.parse(fields).to_json(), **backend, "tensors": documents})
        return self._send(Call("/v1/collate", MSGPACK.assemble(frame, contents), read))

    def plan(self, shape: Any = None, dtype: Any = None, paddings: Any = None, **keywords: Any) -> _Result:
        """The reply of `/v1/plan`. The keywords are those of `pad`."""
        fields = given({"paddings": paddings, **keywords})
        tensor = TensorSpec.parse({"shape": shape, "dtype": dtype, **take(fields, "quantization")})
        return self._post("/v1/plan", {**_layer_fields(fields), "tensor": tensor.to_json()})

    def inspect(self, model: bytes | str | Path) -> _Result:
        """The pad operators of a TFLite or ONNX model, given as its bytes or its path."""
        data = Path(model).read_bytes() if isinstance(model, str | Path) else model
        return self._send(Call("/v1/inspect", [data], media_type=BYTES))

    def padding_calculator(self, size: int, processed_elements: int, **keywords: Any) -> _Result:
        """How far a vectorised kernel reaches past a tensor's edge."""
        request = KernelReach.parse({"size": size, "processed_elements": processed_elements, **keywords})
        return self._post("/v1/padding-calculator", request.to_json())

    def conv_padding(self, shape: Sequence[int], kernel: int | Sequence[int], **keywords: Any) -> _Result:
        """The paddings and the output shape of a convolution: `stride`, `dilation`, `scheme`."""
        request = Convolution.parse({"shape": shape, "kernel": kernel, **keywords})
        return self._post("/v1/padding-calculator/conv", request.to_json())

    def health(self) -> _Result:
        return self._send(Call("/health"))

    def models(self) -> _Result:
        return self._send(Call("/v1/models", read=lambda reply: reply["models"]))

    def _post(self, path: str, document: Mapping[str, Any]) -> _Result:
        return self._send(Call(path, [MSGPACK.encode(document)]))


def _backend(fields: dict[str, Any]) -> dict[str, Any]:
    """`threads` is checked and dropped: the server has its own."""
    return {"backend": Placement.parse(take(fields, "backend", "threads")).backend}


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
