"""/v1/pad/raw: bare bytes or a .npy file, with the fields in the query."""

from collections.abc import Awaitable
from functools import partial

from padserve.errors import InvalidRequest
from padserve.formats.codecs.media import BYTES, NPY, media_type
from padserve.formats.npy import NpyPayload
from padserve.formats.payloads import BytesPayload
from padserve.formats.query import QUERY_FIELDS, parse_flat, query_key, query_pairs, read_query, to_document
from padserve.server.http.encoders import RawEncoder
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.openapi import BINARY, headers_of, query_of
from padserve.service.execution import answer
from padserve.service.jobs import Decoded
from padserve.service.pad_jobs import read_pad


def _read(exchange: Exchange, query: bytes, content_type: bytes) -> Decoded[Reply]:
    is_npy = media_type(content_type) == NPY
    payload = NpyPayload(exchange.body) if is_npy else BytesPayload(exchange.body)
    try:
        job, _ = read_pad(exchange.service, to_document(read_query(query_pairs(query)), payload), parse_flat, None)
    except InvalidRequest as error:
        raise error.at(query_key(error.field)) from None
    return Decoded(job, RawEncoder(job.output, job.pipeline.paddings, NPY if is_npy else BYTES), [payload])


def pad_raw(exchange: Exchange) -> Awaitable[Reply]:
    """The body is the tensor's bytes, and so is the reply; with `Content-Type: application/x-npy`, both are .npy files.

    Lists in the query are flat and comma-separated, in the dialect's order.
    """
    query, content_type = exchange.scope["query_string"], exchange.headers.get(b"content-type", b"")
    read = partial(_read, exchange, query, content_type)
    return answer(exchange, (b"raw", query, content_type), exchange.body, lambda: exchange.decode(read))


_EXAMPLE = {"dtype": "uint8", "shape": "2,2", "paddings": "1,1,0,2", "pad_value": "46"}
_MEANINGS = {
    "shape": "The body's lengths, outermost first, as 480,640,3. One may be -1. A .npy file has its own",
    "paddings": "Flat, in the dialect's order: by default before,after for each axis. One number pads every side",
}
_OPENAPI = {
    "parameters": query_of(QUERY_FIELDS, _EXAMPLE, _MEANINGS),
    "requestBody": {
        "content": {
            "text/plain": {"schema": {"type": "string"}, "example": "abcd"},  # first, for "Try it out"
            BYTES.decode(): BINARY,
            NPY.decode(): BINARY,
        }
    },
    "responses": {
        "200": {
            "description": "The padded tensor",
            "content": {BYTES.decode(): BINARY, NPY.decode(): BINARY},
            "headers": headers_of("Dtype", "Shape", "Paddings", "Backend"),
        }
    },
}
ENDPOINTS = [Endpoint("POST", "/v1/pad/raw", pad_raw, "Pad bare bytes or a .npy file", openapi=_OPENAPI)]
