"""/v1/pad/raw: bare bytes or a .npy file, with the fields in the query."""

from collections.abc import Awaitable, Sequence
from urllib.parse import parse_qsl

from padserve.core.pipeline import Pipeline
from padserve.errors import InvalidRequest
from padserve.formats.codecs.media import BYTES, NPY, media_type
from padserve.formats.npy import NpyPayload, npy_header
from padserve.formats.payloads import BytesPayload
from padserve.formats.query import QUERY_FIELDS, query_key, read_query, to_request
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply
from padserve.service.execution import answer
from padserve.service.jobs import Decoded, PadJob
from padserve.service.planning import plan_pad


class _RawEncoder:
    encoding_bytes = 0

    def __init__(self, pipeline: Pipeline, is_npy: bool) -> None:
        self._head = npy_header(pipeline.output) if is_npy else b""
        self._headers = [
            (b"content-type", NPY if is_npy else BYTES),
            (b"padserve-dtype", pipeline.output.dtype.encode()),
            (b"padserve-shape", b",".join(b"%d" % length for length in pipeline.output.shape)),
            (b"padserve-paddings", b",".join(b"%d,%d" % (before, after) for before, after in pipeline.paddings)),
        ]

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> Reply:
        return Reply([self._head, outputs[0]], [*self._headers, (b"padserve-backend", backend.encode())])


def _read(exchange: Exchange, query: bytes, content_type: bytes) -> Decoded[Reply]:
    is_npy = media_type(content_type) == NPY
    payload = NpyPayload(exchange.body) if is_npy else BytesPayload(exchange.body)
    try:
        request = to_request(read_query(parse_qsl(query.decode("latin-1"), keep_blank_values=True)), payload)
        pipeline = plan_pad(exchange.service, request, field=None)
    except InvalidRequest as error:
        raise error.at(query_key(error.field)) from None
    return Decoded(PadJob(pipeline, request.backend), _RawEncoder(pipeline, is_npy), [payload])


def pad_raw(exchange: Exchange) -> Awaitable[Reply]:
    """The body is the tensor's bytes, and so is the reply; with `Content-Type: application/x-npy`, both are .npy files.

    Lists in the query are flat and comma-separated, in the dialect's order.
    """
    query, content_type = exchange.scope["query_string"], exchange.headers.get(b"content-type", b"")
    context = ("raw", query, content_type)
    return answer(exchange, context, lambda: exchange.decode(lambda: _read(exchange, query, content_type)))


_EXAMPLE = {"dtype": "uint8", "shape": "2,2", "paddings": "1,1,0,2", "pad_value": "46"}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_OPENAPI = {
    "parameters": [
        {"name": name, "in": "query", "schema": {"type": "string"}}
        | ({"example": _EXAMPLE[name]} if name in _EXAMPLE else {})
        for name in QUERY_FIELDS
    ],
    "requestBody": {
        "content": {
            "text/plain": {"schema": {"type": "string"}, "example": "abcd"},  # first, for "Try it out"
            BYTES.decode(): _BINARY,
            NPY.decode(): _BINARY,
        }
    },
    "responses": {
        "200": {
            "description": "The padded tensor",
            "content": {BYTES.decode(): _BINARY, NPY.decode(): _BINARY},
            "headers": {
                f"Padserve-{name}": {"schema": {"type": "string"}} for name in ("Dtype", "Shape", "Paddings", "Backend")
            },
        }
    },
}
ENDPOINTS = [Endpoint("POST", "/v1/pad/raw", pad_raw, "Pad bare bytes or a .npy file", openapi=_OPENAPI)]
