"""/v2/models/NAME/infer."""

from collections.abc import Hashable
from functools import lru_cache, partial

from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.media import BYTES
from padserve.formats.compression import compress, pick_encoding
from padserve.formats.heads import json_length, read_head
from padserve.formats.infer_bodies import Frame, writing_bytes
from padserve.formats.open_inference import HEADER_LENGTH, InferCall, InferResult, split_body
from padserve.formats.payloads import BytesPayload
from padserve.formats.schemas.requests import Tensor
from padserve.gateway.model import GatewayModel
from padserve.gateway.upstreams.headers import counted_headers
from padserve.server.http.channel import Headers
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.passing import pass_through
from padserve.server.known_calls import KnownCall, keep_call
from padserve.service.model import Model


async def infer(exchange: Exchange) -> Reply:
    """The model `pad` is ONNX's Pad: inputs `data`, `pads`, and optional `constant_value` and `axes`; a layer's other
    fields and `backend` as parameters. A named model takes one input, and gives `output` and `paddings`. A gateway
    model takes and gives what its metadata says."""
    if not exchange.model and (to := await exchange.destination()):
        return await pass_through(exchange, to, "/infer")
    model, version = exchange.find_model()
    body, header_length = exchange.body, exchange.headers.get(HEADER_LENGTH)
    if header_length == b"0" and (isinstance(model, GatewayModel) or len(model.input_names or ()) == 1):
        return await _infer_raw(exchange, model, version)
    head_key, request_id, head_size, lists = read_head(body, json_length(header_length)) or (b"", None, 0, [])
    key = addressee(model, version, exchange.scope["headers"]), head_key, len(body) - head_size
    known: KnownCall | None = exchange.service.known.get(key)
    if known and (inputs := known.layout.arrays(body, head_size, lists)) is not None:
        call = known.call
        await exchange.hold(known.layout.listed_bytes)
    else:
        scratch_bytes = JSON.decoding_bytes(len(body)) if header_length is None else 0
        request, offset = await exchange.decode(partial(split_body, body, header_length), scratch_bytes)
        to = None if request.can_be_batched else await exchange.destination()
        if to and not model.changes(request.shapes):
            return await pass_through(exchange, to, "/infer", request.sequence_id)
        request.refuse_extensions(has_upstream=bool(to))
        tensors = request.tensors(body[offset:], offset, model.input_names)
        request_id, call = request.id, request.call(model.output_names, exchange.headers_for(model))
        inputs = await model.load(exchange, tensors)
        known = keep_call(exchange.service, key, call, tensors, inputs, offset) if head_key and not to else None
    result = await model.infer(exchange, version, call, inputs)
    if known and isinstance(model, GatewayModel):
        known.keep_form(exchange.service, model.form_of(version, call, inputs))
    return await reply_with(exchange, model, known, request_id, call, result)


async def _infer_raw(exchange: Exchange, model: Model, version: str) -> Reply:
    """Triton's raw binary request, whose body is the model's one input."""
    tensors: dict[str, Tensor] = {"data": Tensor.model_construct(data=BytesPayload(exchange.body))}
    if isinstance(model, GatewayModel):
        tensors = {**await model.as_only_input(exchange.body, version, is_file=False)}
    wanted = dict.fromkeys(model.output_names or (), True)
    call = InferCall(wanted, is_binary_default=True, headers=exchange.headers_for(model))
    result = await model.infer(exchange, version, call, await model.load(exchange, tensors))
    return await reply_with(exchange, model, None, None, call, result)


def addressee(model: Model, version: str, headers: Headers) -> Hashable:
    """What a request's line and headers add to the key of its `KnownCall`."""
    ignored = model.ignored_headers
    return model, version, *[pair for pair in headers if ignored is not None and _may_count(pair[0], ignored)]


@lru_cache(1024)
def _may_count(name: bytes, ignored: frozenset[str]) -> bool:
    """`Connection` has a say in which other headers do."""
    return name == b"connection" or bool(counted_headers([(name.decode("latin-1"), "")], ignored))


async def reply_with(
    exchange: Exchange,
    model: Model,
    known: KnownCall | None,
    request_id: str | None,
    call: InferCall,
    result: InferResult,
) -> Reply:
    nbytes = writing_bytes(result.outputs, call.wanted or dict.fromkeys(result.outputs, call.is_binary_default))
    fill = partial(frame_for(known, model.name, call, result).fill, list(result.outputs.values()), request_id)
    parts, text_bytes = await exchange.encode(nbytes, fill) if nbytes else fill()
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


def stamp_of(result: InferResult) -> Hashable:
    """All that a reply's frame depends on, but for the request's call and the outputs' shapes."""
    parameters = repr(result[2:4]) if result.parameters or result.output_parameters else ""
    return result.version, parameters, *result.outputs, *[array.dtype for array in result.outputs.values()]


def frame_for(known: KnownCall | None, name: str, call: InferCall, result: InferResult) -> Frame:
    key = stamp_of(result), tuple([array.shape for array in result.outputs.values()])
    if known and known.frame_key == key:
        return known.frame
    fields = {"model_name": name, "model_version": result.version}
    is_binary = call.wanted or dict.fromkeys(result.outputs, call.is_binary_default)
    about = fields | {"parameters": result.parameters} if result.parameters else fields
    frame = Frame(about, "outputs", result.outputs, is_binary, result.output_parameters)
    if known and not any(array.dtype.hasobject for array in result.outputs.values()):
        known.frame_key, known.frame = key, frame
    return frame
