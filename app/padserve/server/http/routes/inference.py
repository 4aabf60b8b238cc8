"""/v2: the Open Inference Protocol."""

from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any

from padserve import __version__
from padserve.core.descriptor import Descriptor
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.media import BYTES
from padserve.formats.compression import compress, pick_encoding
from padserve.formats.inference import HEADER_LENGTH, InferRequest, Signature, output_document, split_body
from padserve.formats.payloads import BytesPayload, Content, Part, check_list_length
from padserve.formats.schemas.requests import Tensor
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply, json_reply
from padserve.server.http.routes.operations import readiness
from padserve.service.execution import answer
from padserve.service.inference import (
    VERSION,
    InferCall,
    Inference,
    LocalModel,
    find_model,
    input_names,
    output_names,
    plan_inference,
    signatures,
)
from padserve.service.jobs import Decoded


def _model(exchange: Exchange) -> tuple[str, LocalModel]:
    path = exchange.scope["path_params"]
    return path["name"], find_model(exchange.service, path["name"], path.get("version", VERSION))


class _InferEncoder:
    def __init__(self, name: str, call: InferCall, inference: Inference, encoding: str | None) -> None:
        self._wanted, self._encoding, output = call.wanted, encoding, inference.output
        self._facts = {name: memoryview(fact.tobytes()) for name, fact in inference.facts.items()}
        self._tensors = {name: Descriptor(fact.dtype.name, fact.shape) for name, fact in inference.facts.items()}
        self._tensors["output"] = output
        head = {"model_name": name, "model_version": VERSION} | ({} if call.id is None else {"id": call.id})
        outputs = [output_document(name, self._tensors[name], is_binary) for name, is_binary in call.wanted.items()]
        self._frame = JSON.frame({**head, "outputs": outputs})
        self.encoding_bytes = 0
        if call.wanted.get("output") is False:
            check_list_length(output.size)
            self.encoding_bytes = JSON.encoding_bytes(output, as_list=True)
        if encoding:
            self.encoding_bytes += self.encoding_bytes or output.nbytes

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> Reply:
        views = {"output": outputs[0], **self._facts}
        listed = [Content(views[n], self._tensors[n].element, True) for n, binary in self._wanted.items() if not binary]
        parts: list[Part] = JSON.assemble(self._frame, listed)
        headers = [(b"content-type", JSON.media_type)]
        if binary := [views[name] for name, is_binary in self._wanted.items() if is_binary]:
            headers = [(b"content-type", BYTES), (HEADER_LENGTH, b"%d" % sum(map(len, parts)))]
            parts += binary
        if self._encoding:
            parts = compress(parts, self._encoding)
            headers.append((b"content-encoding", self._encoding.encode()))
        return Reply(parts, [*headers, (b"padserve-backend", backend.encode())])


def _read(exchange: Exchange, model: LocalModel) -> InferCall:
    body, header_length = exchange.body, exchange.headers.get(HEADER_LENGTH)
    if header_length == b"0" and model:  # This is Triton's raw request, whose body is the one input.
        data = Tensor.model_construct(data=BytesPayload(body))
        return InferCall(None, {"data": data}, {}, dict.fromkeys(output_names(model), True))
    request, offset = split_body(body, header_length)
    tensors = request.tensors(body[offset:], offset, input_names(model))
    return InferCall(request.id, tensors, request.parameters or {}, request.wanted(output_names(model)))


async def _decode(exchange: Exchange, name: str, model: LocalModel, encoding: str | None) -> Decoded[Reply]:
    call, inference = await plan_inference(exchange, model, partial(_read, exchange, model))
    return Decoded(inference.job, _InferEncoder(name, call, inference, encoding), [inference.payload])


def infer(exchange: Exchange) -> Awaitable[Reply]:
    """The model `pad` is ONNX's Pad: inputs `data`, `pads`, and optional `constant_value` and `axes`; a layer's other
    fields and `backend` as parameters. A named model takes one input, and gives `output` and `paddings`."""
    name, model = _model(exchange)
    may_compress = exchange.service.settings.compress_replies
    encoding = pick_encoding(exchange.headers.get(b"accept-encoding", b"")) if may_compress else None
    context = ("infer", name, exchange.headers.get(HEADER_LENGTH), encoding)
    return answer(exchange, context, lambda: _decode(exchange, name, model, encoding))


async def model_metadata(exchange: Exchange) -> Reply:
    """A model's inputs and outputs. Where any tensor will do, this says FP32 of rank 4."""
    name, model = _model(exchange)
    inputs, outputs = (
        [{"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape} for tensor in tensors]
        for tensors in signatures(model)
    )
    return json_reply(
        {"name": name, "versions": [VERSION], "platform": "padserve", "inputs": inputs, "outputs": outputs}
    )


async def model_config(exchange: Exchange) -> Reply:
    """The same in the form of Triton's model configuration, which `perf_analyzer` reads."""
    name, model = _model(exchange)
    inputs, outputs = signatures(model)
    about = {"name": name, "platform": "padserve", "backend": "padserve", "max_batch_size": 0}
    marked = [{**_configured(given), "optional": given.is_optional} for given in inputs]
    return json_reply({**about, "input": marked, "output": list(map(_configured, outputs))})


def _configured(tensor: Signature) -> dict[str, Any]:
    return {"name": tensor.name, "data_type": f"TYPE_{tensor.datatype}", "dims": tensor.shape}


async def model_ready(exchange: Exchange) -> Reply:
    return readiness(exchange, json_reply({"name": _model(exchange)[0], "ready": True}))


async def server_metadata(exchange: Exchange) -> Reply:
    extensions = ["binary_tensor_data", "model_configuration", "parameters"]
    return json_reply({"name": "padserve", "version": __version__, "extensions": extensions})


async def live(exchange: Exchange) -> Reply:
    return json_reply({"live": True})


async def ready(exchange: Exchange) -> Reply:
    return readiness(exchange, json_reply({"live": True, "ready": True}))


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
