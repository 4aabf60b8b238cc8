"""/v2/models/NAME/infer."""

from functools import lru_cache, partial

from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.media import BYTES
from padserve.formats.compression import compress, pick_encoding
from padserve.formats.heads import read_head
from padserve.formats.infer_bodies import opening_of, write_body, writing_bytes
from padserve.formats.open_inference import HEADER_LENGTH, InferCall, InferResult, split_body
from padserve.formats.payloads import BytesPayload
from padserve.formats.schemas.requests import Tensor
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.passing import pass_through
from padserve.server.known_calls import KnownCalls
from padserve.service.model import Model

_known = KnownCalls()


async def infer(exchange: Exchange) -> Reply:
    """The model `pad` is ONNX's Pad: inputs `data`, `pads`, and optional `constant_value` and `axes`; a layer's other
    fields and `backend` as parameters. A named model takes one input, and gives `output` and `paddings`. A gateway
    model takes and gives what its metadata says."""
    if not exchange.model and (to := await exchange.destination()):
        return await pass_through(exchange, to, "/infer")
    model, version = exchange.find_model()
    body, header_length = exchange.body, exchange.headers.get(HEADER_LENGTH)
    head = read_head(body, header_length)
    is_raw = header_length == b"0" and len(model.input_names or ()) == 1
    key = (model, head.key, len(body) - head.size, is_raw)
    if known := _known.get(key):
        request_id, call, inputs = head.id, known[0], known[1].arrays(body, head.size)
    else:
        if is_raw:  # Triton's raw request, whose body is the one input.
            request_id, call = None, InferCall(dict.fromkeys(model.output_names or (), True))
            tensors = {"data": Tensor.model_construct(data=BytesPayload(body))}
        else:
            request, offset = await exchange.decode(partial(split_body, body, header_length))
            if not request.can_be_batched and (to := await exchange.destination()):
                return await pass_through(exchange, to, "/infer", request.sequence_id)
            tensors = request.tensors(body[offset:], offset, model.input_names)
            request_id, call = request.id, request.call(model.output_names)
        inputs = await model.load(exchange, tensors)
        if is_raw or (head.size and head.id == request_id):
            _known.keep(key, call, tensors, inputs, head.size)
    result = await model.infer(exchange, version, call, inputs)
    return await _reply(exchange, model, request_id, call, result)


async def _reply(
    exchange: Exchange, model: Model, request_id: str | None, call: InferCall, result: InferResult
) -> Reply:
    opening, outputs = _opening(model.name, result.version), result.outputs
    if result.parameters:
        opening = b'{"parameters":%b,%b' % (JSON.encode(result.parameters), opening[1:])
    if request_id is not None:
        opening = b'{"id":%b,%b' % (JSON.encode(request_id), opening[1:])
    is_binary = call.wanted or dict.fromkeys(outputs, call.is_binary_default)
    if nbytes := writing_bytes(outputs, is_binary):
        parts, text_bytes = await exchange.encode(
            nbytes, partial(write_body, opening, outputs, is_binary, result.output_parameters)
        )
    else:
        parts, text_bytes = write_body(opening, outputs, is_binary, result.output_parameters)
    if text_bytes is None:
        headers = [(b"content-type", JSON.media_type)]
    else:
        headers = [(b"content-type", BYTES), (HEADER_LENGTH, b"%d" % text_bytes)]
    if exchange.backend:
        headers.append((b"padserve-backend", exchange.backend.name.encode()))
    if exchange.service.settings.compress_replies and (
        encoding := pick_encoding(exchange.headers.get(b"accept-encoding", b""))
    ):
        parts = await exchange.encode(sum(map(len, parts)), partial(compress, parts, encoding))
        headers.append((b"content-encoding", encoding.encode()))
    return Reply(parts, headers)


@lru_cache(256)
def _opening(name: str, version: str) -> bytes:
    return opening_of({"model_name": name, "model_version": version}, "outputs")
