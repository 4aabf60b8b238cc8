"""/v1/pad, /v1/plan and /v1/collate."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from padserve.formats.codecs.msgpack import LONGEST_BIN, MSGPACK
from padserve.formats.payloads import BytesPayload, Payload
from padserve.formats.query import query_pairs
from padserve.formats.schemas import replies
from padserve.formats.schemas.requests import CollateRequest, PadRequest
from padserve.server.http.encoders import BinEncoder, DocumentEncoder
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply
from padserve.service.execution import answer
from padserve.service.jobs import CollateJob, Decoded, PadJob
from padserve.service.pad_jobs import plan_collate, plan_known_pad, plan_without_data, read_pad


def _read_pad(exchange: Exchange, document: Any) -> Decoded[Reply]:
    return _decoded_pad(exchange, *read_pad(exchange.service, document))


def _decoded_pad(exchange: Exchange, job: PadJob, payload: Payload) -> Decoded[Reply]:
    _, codec, media_type = exchange.codecs
    if codec is MSGPACK and not payload.is_list and job.output_sizes[0] <= LONGEST_BIN:
        return Decoded(job, BinEncoder(media_type, job), [payload])
    encoder = DocumentEncoder(exchange, {"paddings": job.pipeline.paddings}, {"tensor": job.output}, payload.is_list)
    return Decoded(job, encoder, [payload])


def _read_collate(exchange: Exchange, document: Any) -> Decoded[Reply]:
    request = CollateRequest.parse(document)
    (items, batch), payloads = plan_collate(exchange.service, request), [tensor.data for tensor in request.tensors]
    tensors = dict(zip(("tensor", "mask"), batch.outputs, strict=False))
    encoder = DocumentEncoder(exchange, {"paddings": batch.paddings}, tensors, payloads[0].is_list)
    return Decoded(CollateJob(items, batch, request.backend), encoder, payloads)


def pad(exchange: Exchange) -> Awaitable[Reply]:
    """Pad a tensor by a layer's fields, by `layers` in order, or by a named `model`."""
    codec, _, reply_type = exchange.codecs
    envelope, data = codec.split_data(exchange.body)

    async def decode() -> Decoded[Reply]:
        payload = BytesPayload(data)
        if envelope and (job := plan_known_pad(exchange.service, MSGPACK.peek(envelope), payload)):
            return _decoded_pad(exchange, job, payload)
        return await exchange.parse(partial(_read_pad, exchange))

    return answer(exchange, (b"pad", reply_type, envelope), data, decode)


def collate(exchange: Exchange) -> Awaitable[Reply]:
    """Pad ragged tensors to one shape and stack them on a new first axis, with a mask if asked for."""
    return answer(exchange, (b"collate",), exchange.body, lambda: exchange.parse(partial(_read_collate, exchange)))


async def plan(exchange: Exchange) -> Reply:
    """What `/v1/pad` would give, with no data: the output's descriptor, and each layer's shape and stored value.

    With `?any_size=true`, the server's limit on an output does not apply to a request's own layers.
    """
    any_size = ("any_size", "true") in query_pairs(exchange.scope["query_string"].lower())

    def reply(document: Any) -> Reply:
        if isinstance(document, dict) and document.get("model"):
            document.setdefault("tensor", {})  # A model may fix all of the tensor's fields.
        return exchange.reply(plan_without_data(exchange.service, PadRequest.parse(document), any_size).to_json())

    return await exchange.parse(reply)


ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/pad",
        pad,
        "Pad a tensor",
        request=PadRequest,
        example={"tensor": {"dtype": "uint8", "data": [[1, 2], [3, 4]]}, "paddings": 1, "pad_value": 9},
        reply=replies.PadReply,
    ),
    Endpoint(
        "POST",
        "/v1/plan",
        plan,
        "Plan a pad without data",
        request=PadRequest,
        example={"tensor": {"dtype": "uint8", "shape": [480, 640, 3]}, "fit": {"multiple": 64}, "axes": [0, 1]},
        reply=replies.PlanReply,
        openapi={"parameters": [{"name": "any_size", "in": "query", "schema": {"type": "boolean"}}]},
    ),
    Endpoint(
        "POST",
        "/v1/collate",
        collate,
        "Batch ragged tensors",
        request=CollateRequest,
        example={"tensors": [{"dtype": "int64", "data": [1, 2, 3]}, {"dtype": "int64", "data": [4]}], "mask": True},
        reply=replies.CollateReply,
    ),
]
