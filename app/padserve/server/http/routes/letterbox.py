"""/v1/letterbox."""

from collections.abc import Awaitable

from padserve.errors import InvalidRequest
from padserve.formats.codecs.media import BYTES, NPY, PNG, accepted
from padserve.formats.payloads import BytesPayload
from padserve.formats.query import LETTERBOX_QUERY_FIELDS, query_key, query_pairs, read_query
from padserve.formats.schemas.replies import LetterboxReply
from padserve.formats.schemas.requests import LetterboxRequest
from padserve.server.http.encoders import DocumentEncoder, RawEncoder
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.openapi import BINARY, headers_of, query_of
from padserve.service.execution import answer
from padserve.service.jobs import Decoded, LetterboxJob
from padserve.service.letterbox_jobs import plan_letterbox


async def _read_document(exchange: Exchange) -> Decoded[Reply]:
    for key, _ in query_pairs(exchange.scope["query_string"]):
        if key.lower() in LETTERBOX_QUERY_FIELDS:
            raise InvalidRequest(f"{key} is in the query, but the body is not a JPEG, PNG or WebP file", key)
    job, payload = await plan_letterbox(exchange, await exchange.parse(LetterboxRequest.parse))
    encoder = DocumentEncoder(exchange, job.placement.to_json(), {"tensor": job.output}, payload.is_list)
    return Decoded(job, encoder, [payload])


async def _read_file(exchange: Exchange) -> Decoded[Reply]:
    try:
        fields = read_query(query_pairs(exchange.scope["query_string"]), LETTERBOX_QUERY_FIELDS)
        request = LetterboxRequest.parse({**fields, "image": BytesPayload(exchange.body)})
        job, payload = await plan_letterbox(exchange, request)
    except InvalidRequest as error:
        raise error.at(query_key(error.field)) from None
    kind, placed = _reply_type(exchange.headers.get(b"accept", b""), job), job.placement
    encoder = RawEncoder(job.output, placed.paddings, kind, scale=placed.scale, source_shape=placed.source_shape)
    return Decoded(job, encoder, [payload])


def _reply_type(accept: bytes, job: LetterboxJob) -> bytes:
    wanted = accepted(accept)
    if wanted == [PNG] and not job.is_picture:
        raise InvalidRequest("a PNG needs plain uint8 in layout hwc; without Accept: image/png the reply is bare bytes")
    return next((kind for kind in wanted if kind in (BYTES, NPY) or (kind == PNG and job.is_picture)), BYTES)


def letterbox(exchange: Exchange) -> Awaitable[Reply]:
    """Scale a picture to fit `size`, pad the rest and convert it to a model's input.

    Under `Content-Type: image/*` the body is the file, the fields are in the query, and the reply is bare bytes, or
    the PNG or .npy file that `Accept` asks for.
    """
    headers, read = exchange.headers, _read_file if exchange.is_picture else _read_document
    context = ("letterbox", exchange.scope["query_string"], headers.get(b"content-type"), headers.get(b"accept"))
    return answer(exchange, context, lambda: read(exchange))


_OPENAPI = {
    "parameters": query_of(LETTERBOX_QUERY_FIELDS, {}),
    "requestBody": {"content": {f"image/{kind}": BINARY for kind in ("jpeg", "png", "webp")}},
    "responses": {
        "200": {
            "content": {kind.decode(): BINARY for kind in (BYTES, NPY, PNG)},
            "headers": headers_of("Dtype", "Shape", "Paddings", "Scale", "Source-Shape", "Backend"),
        }
    },
}
ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/letterbox",
        letterbox,
        "Letterbox a picture",
        request=LetterboxRequest,
        example={"tensor": {"dtype": "uint8", "data": [[10, 90]]}, "size": 4, "pad_value": 114},
        reply=LetterboxReply,
        openapi=_OPENAPI,
    )
]
