"""/v1/infer and /v1/verify: a gateway model, with tensors as the rest of /v1 spells them."""

import base64
import binascii
from functools import partial
from typing import Any

from padserve.errors import InvalidRequest, NotFound
from padserve.formats.arrays import encode_arrays, encoding_bytes
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.media import negotiate
from padserve.formats.open_inference import InferCall
from padserve.formats.payloads import StringsPayload
from padserve.formats.schemas.replies import OutputsReply, VerifyReply
from padserve.formats.schemas.requests import STRINGS, AnyTensor, InputsRequest
from padserve.gateway.model import GatewayModel
from padserve.gateway.rule import RuleFile
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.openapi import BINARY


def _read_document(is_json: bool, headers: dict[str, str], document: Any) -> tuple[InferCall, dict[str, AnyTensor]]:
    request = InputsRequest.parse(document)
    for name, tensor in request.inputs.items():
        if is_json and tensor.dtype == STRINGS and tensor.data is not None:
            request.inputs[name] = _from_base64(tensor, name)
    quantizations = {name: tensor.quantization for name, tensor in request.inputs.items() if tensor.quantization}
    call = InferCall(
        dict.fromkeys(request.outputs or (), True), request.parameters or {}, {}, quantizations, headers=headers
    )
    return call, request.inputs


def _from_base64(tensor: AnyTensor, name: str) -> AnyTensor:
    texts = tensor.strings(name)
    try:
        strings = [base64.b64decode(b"".join(text.split()), b"-_", validate=True) for text in texts.flat]
    except binascii.Error:
        raise InvalidRequest(f"{name}.data must hold each byte string in base64", f"{name}.data") from None
    return tensor.model_copy(update={"data": StringsPayload(strings), "shape": list(texts.shape)})


def _find_gateway(exchange: Exchange) -> GatewayModel:
    model, _ = exchange.find_model()
    if not isinstance(model, GatewayModel):
        exchange.service.model(model.name, RuleFile)  # It says where a model of another kind is called.
        raise NotFound(f"there is no gateway model {model.name!r}", "model")
    return model


async def infer(exchange: Exchange) -> Reply:
    """Have a gateway model's upstream answer, in a batch with other clients' requests.

    Under `Content-Type: image/*` the body is the one row of the model's only input, and the reply is JSON with lists
    unless `Accept` asks for msgpack.
    """
    model = _find_gateway(exchange)
    if exchange.is_picture:
        _, codec, content_type = negotiate(b"", exchange.headers.get(b"accept", b""))
        call = InferCall(headers=exchange.headers_for(model))
        tensors = await model.as_only_input(exchange.body, "", is_file=True)
    else:
        sent, codec, content_type = exchange.codecs
        call, tensors = await exchange.parse(partial(_read_document, sent is JSON, exchange.headers_for(model)))
    result = await model.infer(exchange, "", call, await model.load(exchange, tensors))
    outputs = call.choose(result.outputs)
    numbers = [tensor.data for tensor in tensors.values() if tensor.dtype != STRINGS]
    as_list = numbers[0].is_list if numbers else codec is JSON
    nbytes = sum([encoding_bytes(codec, array, as_list) for array in outputs.values()])
    parts = await exchange.encode(nbytes, partial(encode_arrays, codec, {}, "outputs", outputs, as_list))
    return Reply(parts, [(b"content-type", content_type)])


async def verify(exchange: Exchange) -> Reply:
    """Compare the upstream's own answer to this request with the gateway's from batches that pad it."""
    model = _find_gateway(exchange)
    call, tensors = await exchange.parse(
        partial(_read_document, exchange.codecs[0] is JSON, exchange.headers_for(model))
    )
    return exchange.reply(await model.verify(exchange, call, await model.load(exchange, tensors)))


_EXAMPLE = {"inputs": {"input_ids": {"dtype": "int64", "data": [[101, 7592, 102]]}}}
_NAME = {
    "name": "name",
    "in": "path",
    "required": True,
    "description": "A gateway model: one that /v1/models lists with an `upstream`. The body must have its inputs.",
    "schema": {"type": "string"},
}
"""The path's parameter. It has no example, since no name is on every server. /docs fills one in."""
ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/infer/{name}",
        infer,
        "Ask a gateway model",
        request=InputsRequest,
        example=_EXAMPLE,
        reply=OutputsReply,
        openapi={
            "parameters": [_NAME],
            "requestBody": {"content": {f"image/{kind}": BINARY for kind in ("jpeg", "png", "webp")}},
        },
    ),
    Endpoint(
        "POST",
        "/v1/verify/{name}",
        verify,
        "Check that padding keeps an answer",
        request=InputsRequest,
        example=_EXAMPLE,
        reply=VerifyReply,
        openapi={"parameters": [_NAME]},
    ),
]
