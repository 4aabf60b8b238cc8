"""/v1/pad/raw: bare bytes or a .npy file, with the fields in the query."""

from collections.abc import Sequence
from urllib.parse import parse_qsl

from padserve.backends.base import Backend
from padserve.core.pipeline import Pipeline
from padserve.errors import InvalidRequest
from padserve.formats.media import BYTES, NPY, media_type
from padserve.formats.npy import NpyPayload, npy_header
from padserve.formats.payloads import BytesPayload, Payload
from padserve.formats.query import QUERY_FIELDS, query_key, read_query, split_tensor
from padserve.formats.requests import PadRequest
from padserve.server.exchange import Exchange, Reply
from padserve.server.gate import Endpoint
from padserve.server.orders import PadOrder, load_and_perform, perform, recall, remember
from padserve.server.routes.tensors import plan_request


class _RawRenderer:
    encoding_bytes = 0

    def __init__(self, pipeline: Pipeline, is_npy: bool) -> None:
        self._head = npy_header(pipeline.output) if is_npy else b""
        self._headers = [
            (b"content-type", NPY if is_npy else BYTES),
            (b"padserve-dtype", pipeline.output.dtype.encode()),
            (b"padserve-shape", b",".join(b"%d" % length for length in pipeline.output.shape)),
            (b"padserve-paddings", b",".join(b"%d,%d" % (before, after) for before, after in pipeline.paddings)),
        ]

    def render(self, backend: Backend, outputs: Sequence[memoryview]) -> Reply:
        return Reply([self._head, outputs[0]], [*self._headers, (b"padserve-backend", backend.name.encode())])


def _read_order(exchange: Exchange, payload: Payload) -> PadOrder:
    fields = read_query(parse_qsl(exchange.scope["query_string"].decode("latin-1"), keep_blank_values=True))
    request = PadRequest.parse({"tensor": split_tensor(fields, payload), **fields})
    pipeline = plan_request(exchange.service, request)
    return PadOrder(pipeline, request.backend, _RawRenderer(pipeline, isinstance(payload, NpyPayload)))


async def pad_raw(exchange: Exchange) -> Reply:
    """The body is the tensor's bytes, and so is the reply; with `Content-Type: application/x-npy`, both are .npy files.

    Lists in the query are flat and comma-separated, in the dialect's order.
    """
    context = (exchange.scope["query_string"], exchange.headers.get(b"content-type", b""))
    if known := recall(exchange, context):
        return await perform(exchange, known[0], known[1:])
    body = exchange.body
    payload = NpyPayload(body) if media_type(context[1]) == NPY else BytesPayload(body)
    try:
        order = _read_order(exchange, payload)
    except InvalidRequest as error:
        raise InvalidRequest(
            error.message.removeprefix("tensor: ").removeprefix("tensor."), query_key(error.field)
        ) from None
    if isinstance(payload, BytesPayload):
        remember(exchange, context, order, 0, len(body))
    return await load_and_perform(exchange, order, [payload])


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
