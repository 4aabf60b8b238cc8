"""/v1/letterbox."""

from collections.abc import Awaitable

from padserve.errors import InvalidRequest
from padserve.formats.codecs.json import refuse_multipart
from padserve.formats.codecs.media import BYTES, NPY, PNG, accepted, media_type
from padserve.formats.npy import NPY_MAGIC, NpyPayload
from padserve.formats.payloads import BytesPayload, Payload
from padserve.formats.query import LETTERBOX_QUERY_FIELDS, query_key, query_pairs, read_query
from padserve.formats.schemas.replies import LetterboxReply
from padserve.formats.schemas.requests import LetterboxRequest
from padserve.server.http.encoders import DocumentEncoder, RawEncoder
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.openapi import BINARY, MEAN, headers_of, query_of
from padserve.service.execution import answer
from padserve.service.jobs import Decoded
from padserve.service.letterbox_jobs import plan_letterbox


async def _read(exchange: Exchange) -> Decoded[Reply]:
    """Bare pixels may begin as any file does, so `shape` is looked for first."""
    pairs = query_pairs(exchange.scope["query_string"])
    keys = [name for key, _ in pairs if (name := key.strip().lower()) in LETTERBOX_QUERY_FIELDS]
    kind = media_type(exchange.headers.get(b"content-type", b""))
    if kind == NPY or (exchange.body[:6] == NPY_MAGIC and "shape" not in keys):
        return await _read_query(exchange, pairs, NpyPayload(exchange.body))
    if "shape" in keys and not kind.startswith((b"image/", b"multipart/")):
        return await _read_query(exchange, pairs, BytesPayload(exchange.body))
    refuse_multipart(exchange.body)
    if exchange.is_picture:
        return await _read_query(exchange, pairs, None)
    if keys:
        cause = "the body is not a JPEG, PNG or WebP file; for bare pixels, give their shape too"
        raise InvalidRequest(f"{keys[0]} is in the query, but {cause}", keys[0])
    return await _read_document(exchange)


async def _read_document(exchange: Exchange) -> Decoded[Reply]:
    request = await exchange.parse(LetterboxRequest.parse)
    job, payload = await plan_letterbox(exchange, request)
    placed = [placement.to_json() for placement in job.placements]
    fields = placed[0] if request.regions is None else {"placements": placed}
    tensors = {"tensor": job.output} | ({"mask": job.mask} if job.mask else {})
    return Decoded(job, DocumentEncoder(exchange, fields, tensors, payload.is_list), [payload])


async def _read_query(exchange: Exchange, pairs: list[tuple[str, str]], pixels: Payload | None) -> Decoded[Reply]:
    """With no `pixels`, the body is a picture's file."""
    try:
        fields = read_query(pairs, LETTERBOX_QUERY_FIELDS)
        if pixels is not None:
            dtype = pixels.dtype.name if isinstance(pixels, NpyPayload) else "uint8"
            fields["tensor"] = {"dtype": dtype, "shape": fields.pop("shape", None), "data": pixels}
        elif "shape" in fields:
            raise InvalidRequest("shape is for bare pixels, which go as application/octet-stream", "shape")
        else:
            fields["image"] = BytesPayload(exchange.body)
        request = LetterboxRequest.parse({"return_mask": False} | fields)
        if request.return_mask:
            advice = "post msgpack or JSON, or find the picture by Padserve-Paddings"
            raise InvalidRequest(f"return_mask gives a second tensor, but this reply is bare; {advice}", "return_mask")
        job, payload = await plan_letterbox(exchange, request)
    except InvalidRequest as error:
        raise error.at(query_key(error.field and error.field.removeprefix("tensor."))) from None
    usual = NPY if isinstance(pixels, NpyPayload) else BYTES
    kind = _reply_type(exchange.headers.get(b"accept", b""), request.regions is None and job.is_picture, usual)
    paddings = [pair for placement in job.placements for pair in placement.paddings]
    facts = {name: [n for each in job.placements for n in getattr(each, name)] for name in ("scale", "region")}
    encoder = RawEncoder(job.output, paddings, kind, source_shape=job.source_shape, **facts)
    return Decoded(job, encoder, [payload])


def _reply_type(accept: bytes, is_picture: bool, usual: bytes) -> bytes:
    wanted = accepted(accept)
    if wanted == [PNG] and not is_picture:
        raise InvalidRequest(
            "a PNG needs plain uint8 in layout hwc, and no regions; without Accept: image/png the reply is bare bytes"
        )
    return next((kind for kind in wanted if kind in (BYTES, NPY) or (kind == PNG and is_picture)), usual)


def letterbox(exchange: Exchange) -> Awaitable[Reply]:
    """Scale a picture to fit `size`, pad the rest and convert it to a model's input.

    The body may also be a picture's file, a .npy file, or bare pixels with their `shape`. The fields are then in the
    query, and the reply is bare bytes, or the PNG or .npy file that `Accept` asks for. A .npy file gets one back.

    The reply's fields or `Padserve-` headers map a point on the canvas back into the picture. With `paddings` as top,
    bottom, left, right: `x = (x - left) / scale[1] + region[0]`, and `y = (y - top) / scale[0] + region[1]`.
    """
    envelope, data = exchange.codecs[0].split_data(exchange.body)
    headers = [exchange.headers.get(name, b"") for name in (b"content-type", b"accept")]
    context = (b"letterbox", exchange.scope["query_string"], *headers, envelope)
    return answer(exchange, context, data, lambda: _read(exchange))


_BODIES = ("image/jpeg", "image/png", "image/webp", BYTES.decode(), NPY.decode())
_MEANINGS = {
    "size": "The canvas, as `HEIGHT,WIDTH` or one number for both",
    "shape": "Only for bare pixels: their array's shape, such as `720,1280,3`. For `nv12`, `nv21` and `i420` it counts "
    "the rows of chroma too, so a 1280x720 frame is `1080,1280`",
    "visible": "The picture's `HEIGHT,WIDTH`, where it is the top left of a camera's larger buffer",
    "regions": "Boxes in the picture's pixels, as `x0,y0,x1,y1;x0,y0,x1,y1`. The result is a batch, of a canvas each",
    "mean": MEAN,
    "std": "As `mean`",
    "scale": "With `zero_point`, the output's quantization",
    "return_mask": "Refused here, since the reply is one tensor: post msgpack or JSON",
}
_OPENAPI = {
    "parameters": query_of(LETTERBOX_QUERY_FIELDS, {}, _MEANINGS),
    "requestBody": {"content": dict.fromkeys(_BODIES, BINARY)},
    "responses": {
        "200": {
            "content": {kind.decode(): BINARY for kind in (BYTES, NPY, PNG)},
            "headers": headers_of("Dtype", "Shape", "Paddings", "Scale", "Source-Shape", "Region", "Backend"),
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
