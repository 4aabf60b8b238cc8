"""/v2: the Open Inference Protocol."""

from collections.abc import Awaitable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from padserve import __version__
from padserve.core.descriptor import Descriptor
from padserve.errors import Overloaded
from padserve.formats.codecs.json import JSON, plain
from padserve.formats.codecs.media import BYTES
from padserve.formats.compression import compress, pick_encoding
from padserve.formats.inference import HEADER_LENGTH, InferBody, InferRequest, output_document, split_body
from padserve.formats.payloads import BytesPayload, Content, Part, check_list_length
from padserve.formats.schemas.requests import Tensor
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply, json_reply, refusal
from padserve.server.http.routes.operations import readiness
from padserve.service.descriptions import describe_model, is_model_ready
from padserve.service.execution import answer
from padserve.service.inference import (
    VERSION,
    InferCall,
    Inference,
    LocalModel,
    find_gateway,
    find_model,
    input_names,
    output_names,
    plan_inference,
)
from padserve.service.jobs import Decoded

if TYPE_CHECKING:
    from padserve.service.gateway import Gateway


def _named(exchange: Exchange) -> tuple[str, str]:
    """The model's name and version."""
    path = exchange.scope["path_params"]
    return path["name"], path.get("version", VERSION)


class _InferEncoder:
    def __init__(self, name: str, call: InferCall, inference: Inference, encoding: str | None) -> None:
        self._wanted, self._encoding, output = call.wanted, encoding, inference.output
        self._facts = {name: memoryview(fact.tobytes()) for name, fact in inference.facts.items()}
        self._tensors = {name: Descriptor(fact.dtype.name, fact.shape) for name, fact in inference.facts.items()}
        self._tensors["output"] = output
        outputs = [output_document(name, self._tensors[name], is_binary) for name, is_binary in call.wanted.items()]
        self._frame = JSON.frame({**_head(name, call), "outputs": outputs})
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
        binary = [views[name] for name, is_binary in self._wanted.items() if is_binary]
        reply = _reply([*parts, *binary], sum(map(len, parts)) if binary else None, self._encoding)
        reply.headers.append((b"padserve-backend", backend.encode()))
        return reply


def _head(name: str, call: InferCall) -> dict[str, Any]:
    return {"model_name": name, "model_version": VERSION} | ({} if call.id is None else {"id": call.id})


def _reply(parts: list[Part], text_bytes: int | None, encoding: str | None) -> Reply:
    """`text_bytes` is the length of the JSON, where binary data follows it."""
    headers = [(b"content-type", JSON.media_type)]
    if text_bytes is not None:
        headers = [(b"content-type", BYTES), (HEADER_LENGTH, b"%d" % text_bytes)]
    if encoding:
        return Reply(compress(parts, encoding), [*headers, (b"content-encoding", encoding.encode())])
    return Reply(parts, headers)


def _read_for_gateway(exchange: Exchange) -> InferCall:
    request, offset = split_body(exchange.body, exchange.headers.get(HEADER_LENGTH))
    tensors = request.tensors(exchange.body[offset:], offset, None)
    by_input = {given.name: plain(given.parameters) for given in request.inputs if given.parameters}
    parameters = plain(request.parameters or {})
    return InferCall(request.id, tensors, parameters, request.wanted(None), by_input, request.is_binary_default)


async def _forward(exchange: Exchange, gateway: "Gateway", encoding: str | None) -> Reply:
    call = await exchange.decode(partial(_read_for_gateway, exchange))
    outputs = await gateway.infer(exchange, call)
    is_binary = call.wanted or dict.fromkeys(outputs, call.is_binary_default)
    body = InferBody(_head(gateway.model.name, call), "outputs", outputs, is_binary, {})
    nbytes = body.encoding_bytes + (body.encoding_bytes + exchange.claim.size if encoding else 0)
    return await exchange.encode(nbytes, lambda: _reply(*body.encode(), encoding))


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
    fields and `backend` as parameters. A named model takes one input, and gives `output` and `paddings`. A
    gateway model takes and gives what its metadata says."""
    name, version = _named(exchange)
    may_compress = exchange.service.settings.compress_replies
    encoding = pick_encoding(exchange.headers.get(b"accept-encoding", b"")) if may_compress else None
    if gateway := find_gateway(exchange.service, name, version):
        return _forward(exchange, gateway, encoding)
    model = find_model(exchange.service, name, version)
    context = ("infer", name, exchange.headers.get(HEADER_LENGTH), encoding)
    return answer(exchange, context, lambda: _decode(exchange, name, model, encoding))


async def model_metadata(exchange: Exchange) -> Reply:
    """A model's inputs and outputs. Where any tensor will do, this says FP32 of rank 4."""
    return json_reply((await describe_model(exchange.service, *_named(exchange))).metadata())


async def model_config(exchange: Exchange) -> Reply:
    """The same in the form of Triton's model configuration, which `perf_analyzer` reads."""
    return json_reply((await describe_model(exchange.service, *_named(exchange))).config())


async def model_ready(exchange: Exchange) -> Reply:
    """A gateway model is ready while its upstream's is."""
    name, version = _named(exchange)
    if await is_model_ready(exchange.service, name, version):
        return readiness(exchange, json_reply({"name": name, "ready": True}))
    return refusal(Overloaded(f"the upstream of {name} is not ready"))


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
