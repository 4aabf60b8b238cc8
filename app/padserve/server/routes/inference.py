"""/v2: the Open Inference Protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from padserve import __version__
from padserve.backends.base import Backend, as_bytes
from padserve.backends.host import BackendChoice
from padserve.core.descriptor import Descriptor
from padserve.core.dialects import from_flat
from padserve.core.layer import Layer
from padserve.core.pipeline import Pipeline, plan_layers
from padserve.core.schema import MAX_RANK, Schema
from padserve.errors import InvalidRequest, NotFound
from padserve.formats.compression import compress, pick_encoding
from padserve.formats.inference import HEADER_LENGTH, InferRequest, describe_input, output_document, split_body
from padserve.formats.json_codec import JSON
from padserve.formats.media import BYTES
from padserve.formats.payloads import BytesPayload, Content, Part, Payload, check_list_length
from padserve.formats.requests import ANY_TENSOR, Tensor
from padserve.models.named import NamedModel
from padserve.server.exchange import Exchange, Reply, json_reply
from padserve.server.gate import Endpoint
from padserve.server.orders import Order, PadOrder, check_pipeline, load_and_perform, perform, recall, remember
from padserve.server.routes.operations import check_ready

_PAD_INPUTS = ("data", "pads", "constant_value", "axes")
_VERSION = "1"


class _Placement(Schema):
    backend: BackendChoice = "auto"


def _model(exchange: Exchange) -> tuple[str, NamedModel | None]:
    """None stands for the built-in model, `pad`."""
    path = exchange.scope["path_params"]
    if path.get("version", _VERSION) != _VERSION:
        raise NotFound(f"every model has the one version {_VERSION}")
    return path["name"], None if path["name"] == "pad" else exchange.service.model(path["name"])


class _InferRenderer:
    def __init__(self, head: dict[str, Any], pipeline: Pipeline, wanted: dict[str, bool], encoding: str | None) -> None:
        self._wanted, self._encoding = wanted, encoding
        self._paddings = np.array(pipeline.paddings, np.int64).tobytes()
        self._tensors = {"output": pipeline.output, "paddings": Descriptor("int64", (len(pipeline.output.shape), 2))}
        outputs = [output_document(name, self._tensors[name], is_binary) for name, is_binary in wanted.items()]
        self._frame = JSON.frame({**head, "outputs": outputs})
        self.encoding_bytes = 0
        if wanted.get("output") is False:
            check_list_length(pipeline.output.size)
            self.encoding_bytes = JSON.encoding_bytes(pipeline.output, as_list=True)
        if encoding:
            self.encoding_bytes += self.encoding_bytes or pipeline.output.nbytes

    def render(self, backend: Backend, outputs: Sequence[memoryview]) -> Reply:
        views = {"output": outputs[0], "paddings": memoryview(self._paddings)}
        listed = [Content(views[n], self._tensors[n].element, True) for n, binary in self._wanted.items() if not binary]
        parts: list[Part] = JSON.assemble(self._frame, listed)
        headers = [(b"content-type", JSON.media_type)]
        if binary := [views[name] for name, is_binary in self._wanted.items() if is_binary]:
            headers = [(b"content-type", BYTES), (HEADER_LENGTH, b"%d" % sum(map(len, parts)))]
            parts += binary
        if self._encoding:
            parts = compress(parts, self._encoding)
            headers.append((b"content-encoding", self._encoding.encode()))
        return Reply(parts, [*headers, (b"padserve-backend", backend.name.encode())])


def _small_input(tensors: dict[str, Tensor], name: str, longest: int) -> np.ndarray[Any, Any]:
    tensor = tensors[name].resolve(name)
    if tensor.size > longest:
        raise InvalidRequest(f"{name} has {tensor.size} elements, and at most {longest} belong", name)
    return as_bytes(tensors[name].data.load(tensor)).view(tensor.element.numpy)


def _plan_pad(tensors: dict[str, Tensor], parameters: dict[str, Any]) -> Pipeline:
    """ONNX's Pad, in any dialect."""
    if "pads" not in tensors:
        raise InvalidRequest("the input pads is required", "pads")
    data = tensors["data"].resolve("data")
    dialect = parameters.get("dialect") or "onnx"
    pads = from_flat(_small_input(tensors, "pads", 2 * MAX_RANK).tolist(), dialect)
    axes = _small_input(tensors, "axes", MAX_RANK) if "axes" in tensors else None
    value = _small_input(tensors, "constant_value", 1) if "constant_value" in tensors else np.empty(0)
    fields = {"paddings": pads, "dialect": dialect, "axes": axes, "mode": parameters.get("mode")}
    layer = Layer.parse(fields | ({"pad_value": value[0]} if value.size else {}))
    pipeline = plan_layers([layer], data)
    if value.size and value.dtype == data.element.numpy and layer.mode == "constant":
        return pipeline._replace(plans=(pipeline.plans[0]._replace(fill=value.tobytes()),))  # a NaN keeps its bits
    return pipeline


def _read_order(exchange: Exchange, name: str, model: NamedModel | None, encoding: str | None) -> tuple[Order, Payload]:
    body, header_length = exchange.body, exchange.headers.get(HEADER_LENGTH)
    if header_length == b"0" and model:  # Triton's raw request: the body is the one input
        request = InferRequest.model_construct(inputs=[], parameters={"binary_data_output": True})
        tensors = {"data": Tensor.model_construct(data=BytesPayload(body))}
    else:
        request, offset = split_body(body, header_length)
        tensors = request.tensors(body[offset:], offset, ["data"] if model else _PAD_INPUTS)
    if "data" not in tensors:
        raise InvalidRequest("the input data is required", "data")
    parameters = request.parameters or {}
    backend = _Placement.parse({"backend": parameters.get("backend")}).backend
    if model:
        pipeline = plan_layers(model.layers, tensors["data"].resolve("data", model.input), len(model.layers) > 1)
    else:
        pipeline = _plan_pad(tensors, parameters)
    check_pipeline(exchange.service, pipeline)
    head = {"model_name": name, "model_version": _VERSION} | ({} if request.id is None else {"id": request.id})
    renderer = _InferRenderer(head, pipeline, request.wanted(["output", "paddings"] if model else ["output"]), encoding)
    return PadOrder(pipeline, backend, renderer), tensors["data"].data


async def infer(exchange: Exchange) -> Reply:
    """The model `pad` is ONNX's Pad: inputs `data`, `pads`, and optional `constant_value` and `axes`; parameters
    `mode`, `dialect` and `backend`. A named model takes `data`, and gives `output` and `paddings`."""
    name, model = _model(exchange)
    encoding = pick_encoding(exchange.headers.get(b"accept-encoding", b""))
    context = (name, exchange.headers.get(HEADER_LENGTH), encoding)
    if known := recall(exchange, context):
        return await perform(exchange, known[0], known[1:])
    order, payload = await exchange.decode(lambda: _read_order(exchange, name, model, encoding))
    if isinstance(payload, BytesPayload):
        remember(exchange, context, order, payload.offset, len(payload.view))
    return await load_and_perform(exchange, order, [payload])


def _signature(model: NamedModel | None) -> tuple[list[tuple[str, str, list[int]]], list[tuple[str, str, list[int]]]]:
    datatype, shape = describe_input(model.input if model else ANY_TENSOR)
    inputs, outputs = [("data", datatype, shape)], [("output", datatype, [-1] * len(shape))]
    if model:
        return inputs, [*outputs, ("paddings", "INT64", [len(shape), 2])]
    return [*inputs, ("pads", "INT64", [-1]), ("constant_value", datatype, [1]), ("axes", "INT64", [-1])], outputs


async def model_metadata(exchange: Exchange) -> Reply:
    """A model's inputs and outputs. Where any tensor will do, this says FP32 of rank 4."""
    name, model = _model(exchange)
    inputs, outputs = (
        [dict(zip(("name", "datatype", "shape"), tensor, strict=True)) for tensor in tensors]
        for tensors in _signature(model)
    )
    return json_reply(
        {"name": name, "versions": [_VERSION], "platform": "padserve", "inputs": inputs, "outputs": outputs}
    )


async def model_config(exchange: Exchange) -> Reply:
    """The same in the form of Triton's model configuration, which `perf_analyzer` reads."""
    name, model = _model(exchange)
    inputs, outputs = (
        [{"name": tensor, "data_type": f"TYPE_{datatype}", "dims": shape} for tensor, datatype, shape in tensors]
        for tensors in _signature(model)
    )
    marked = [{**given, "optional": given["name"] in _PAD_INPUTS[2:]} for given in inputs]
    about = {"name": name, "platform": "padserve", "backend": "padserve", "max_batch_size": 0}
    return json_reply({**about, "input": marked, "output": outputs})


async def model_ready(exchange: Exchange) -> Reply:
    name, _ = _model(exchange)
    check_ready(exchange.service)
    return json_reply({"name": name, "ready": True})


async def server_metadata(exchange: Exchange) -> Reply:
    extensions = ["binary_tensor_data", "model_configuration", "parameters"]
    return json_reply({"name": "padserve", "version": __version__, "extensions": extensions})


async def live(exchange: Exchange) -> Reply:
    return json_reply({"live": True})


async def ready(exchange: Exchange) -> Reply:
    check_ready(exchange.service)
    return json_reply({"live": True, "ready": True})


_EXAMPLE = {
    "inputs": [
        {"name": "data", "datatype": "FP32", "shape": [2, 2], "data": [1, 2, 3, 4]},
        {"name": "pads", "datatype": "INT64", "shape": [4], "data": [0, 1, 0, 1]},
    ],
    "parameters": {"mode": "edge"},
}
ENDPOINTS = [
    Endpoint("GET", "/v2", server_metadata, "Server metadata"),
    Endpoint("GET", "/v2/health/live", live, "Server liveness", is_open=True),
    Endpoint("GET", "/v2/health/ready", ready, "Server readiness", is_open=True),
    *(
        endpoint
        for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
        for endpoint in (
            Endpoint("GET", path, model_metadata, "Model metadata"),
            Endpoint("GET", f"{path}/config", model_config, "Model configuration"),
            Endpoint("GET", f"{path}/ready", model_ready, "Model readiness"),
            Endpoint("POST", f"{path}/infer", infer, "Infer", request=InferRequest, example=_EXAMPLE),
        )
    ),
]
