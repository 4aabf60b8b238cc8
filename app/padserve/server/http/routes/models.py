"""/v1/inspect and /v1/models."""

from padserve.formats.codecs.media import BYTES
from padserve.formats.schemas import replies
from padserve.models.inspection import inspect_model
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.openapi import BINARY


async def inspect(exchange: Exchange) -> Reply:
    """The pad operators of a TFLite or ONNX file, each as a layer that `/v1/pad` takes.

    For a Hugging Face `preprocessor_config.json`, the fields of `/v1/letterbox` that do what its processor does.
    """
    return await exchange.offload("inspect", lambda: exchange.reply(inspect_model(exchange.body)))


async def list_models(exchange: Exchange) -> Reply:
    """The named models that the server has loaded."""
    return exchange.reply({"models": exchange.repository.listing()})


_FILE = {"requestBody": {"required": True, "content": {BYTES.decode(): BINARY}}}
ENDPOINTS = [
    Endpoint("POST", "/v1/inspect", inspect, "List a model file's pads", reply=replies.InspectReply, openapi=_FILE),
    Endpoint("GET", "/v1/models", list_models, "List the named models", reply=replies.ModelsReply),
]
