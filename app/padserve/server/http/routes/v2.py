"""/v2: the Open Inference Protocol. What padserve does not answer passes through, by these routes and no other."""

import re
from collections.abc import Awaitable, Callable

from padserve import __version__
from padserve.errors import NotFound, Overloaded
from padserve.formats.open_inference import InferRequest
from padserve.gateway.model import GatewayModel
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply, json_reply, refusal
from padserve.server.http.passing import check_unchanged, pass_through
from padserve.server.http.routes.operations import readiness
from padserve.server.http.routes.v2_infer import infer

CHANGES_THE_SERVER = re.compile(r"/v2/.*\b(load|unload|(system|cuda)sharedmemory|trace|logging)\b", re.IGNORECASE)
"""Triton's routes that change the server. padserve has none of them, and its 404 for one says why."""


async def model_metadata(exchange: Exchange) -> Reply:
    """A model's inputs and outputs. Where any tensor will do, this says FP32 of rank 4."""
    if not exchange.model and (to := await exchange.destination()):
        return await pass_through(exchange, to, "")
    model, version = exchange.find_model()
    return json_reply((await model.describe(version)).metadata())


async def model_config(exchange: Exchange) -> Reply:
    """A model's inputs and outputs, in the form of Triton's model configuration, which `perf_analyzer` reads."""
    if not exchange.model and (to := await exchange.destination()):
        return await pass_through(exchange, to, "/config")
    model, version = exchange.find_model()
    return json_reply((await model.describe(version)).config())


async def model_ready(exchange: Exchange) -> Reply:
    """A gateway model is ready while its upstream's is."""
    if not exchange.model and (to := await exchange.destination()):
        return readiness(exchange, await pass_through(exchange, to, "/ready"))
    model, version = exchange.find_model()
    if await model.is_ready(version):
        return readiness(exchange, json_reply({"name": model.name, "ready": True}))
    return refusal(Overloaded(f"the upstream of {model.name} is not ready"))


def _passing(route: str) -> Callable[[Exchange], Awaitable[Reply]]:
    async def handle(exchange: Exchange) -> Reply:
        if to := await exchange.destination():
            if isinstance(exchange.model, GatewayModel) and exchange.has_body and exchange.model.file.rule.inputs:
                await check_unchanged(exchange, exchange.model)
            return await pass_through(exchange, to, route)
        raise NotFound(f"padserve passes {route} on to a model server over HTTP, and has none for this; see --upstream")

    return handle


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
    Endpoint("GET", "/v2/models", _passing("/v2/models")),
    Endpoint("POST", "/v2/repository/index", _passing("/v2/repository/index"), may_pass=True),
    *(
        endpoint
        for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
        for endpoint in (
            Endpoint("GET", path, model_metadata, "Model metadata"),
            Endpoint("GET", f"{path}/config", model_config, "Model configuration"),
            Endpoint("GET", f"{path}/ready", model_ready, "Model readiness"),
            Endpoint("POST", f"{path}/infer", infer, "Infer", may_pass=True, request=InferRequest, example=_EXAMPLE),
            Endpoint("GET", f"{path}/stats", _passing("/stats")),
            Endpoint("POST", f"{path}/infer_stream", _passing("/infer_stream"), may_pass=True),
            Endpoint("POST", f"{path}/generate", _passing("/generate"), may_pass=True),
            Endpoint("POST", f"{path}/generate_stream", _passing("/generate_stream"), may_pass=True),
        )
    ),
]
