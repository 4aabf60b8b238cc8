"""/v2/models/NAME/infer."""

from collections.abc import Awaitable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor
from padserve.formats.codecs.json import JSON, plain
from padserve.formats.codecs.media import BYTES
from padserve.formats.compression import compress, pick_encoding
from padserve.formats.inference import HEADER_LENGTH, InferBody, output_document, split_body
from padserve.formats.inference_heads import Head, Layout, read_head
from padserve.formats.payloads import BytesPayload, Content, Part, check_list_length
from padserve.formats.schemas.requests import Tensor
from padserve.server.http.exchange import Exchange, Reply
from padserve.service.execution import answer
from padserve.service.inference import (
    VERSION,
    InferCall,
    Inference,
    LocalModel,
    find_gateway,
    find_model,
    input_names,
    output_names,
    plan_inference,
)
from padserve.service.jobs import Decoded

if TYPE_CHECKING:
    from padserve.service.gateway import Gateway


def named(exchange: Exchange) -> tuple[str, str]:
    """The model's name and version."""
    path = exchange.scope["path_params"]
    return path["name"], path.get("version", VERSION)


def infer(exchange: Exchange) -> Awaitable[Reply]:
    """The model `pad` is ONNX's Pad: inputs `data`, `pads`, and optional `constant_value` and `axes`; a layer's other
    fields and `backend` as parameters. A named model takes one input, and gives `output` and `paddings`. A gateway
    model takes and gives what its metadata says."""
    (name, version), head = named(exchange), read_head(exchange.body, exchange.headers.get(HEADER_LENGTH))
    if gateway := find_gateway(exchange.service, name, version):
        return _forward(exchange, gateway, head)
    return _pad(exchange, name, find_model(exchange.service, name, version), head)


async def _reply(exchange: Exchange, parts: list[Part], text_bytes: int | None, request_id: str | None) -> Reply:
    """The JSON in `parts` has no `id` yet. `text_bytes` is its length, where binary data follows it."""
    opening = b"{" if request_id is None else b'{"id":%b,' % JSON.encode(request_id)
    parts[0] = opening + parts[0][1:]
    headers = [(b"content-type", JSON.media_type)]
    if text_bytes is not None:
        headers = [(b"content-type", BYTES), (HEADER_LENGTH, b"%d" % (text_bytes + len(opening) - 1))]
    if exchange.service.settings.compress_replies and (
        encoding := pick_encoding(exchange.headers.get(b"accept-encoding", b""))
    ):
        parts = await exchange.encode(sum(map(len, parts)), partial(compress, parts, encoding))
        headers.append((b"content-encoding", encoding.encode()))
    return Reply(parts, headers)


_Encoded = tuple[list[Part], int | None, str | None, str]
"""The arguments of `_reply`, and the backend."""


class _PadEncoder:
    def __init__(self, name: str, call: InferCall, inference: Inference) -> None:
        self._id, self._wanted, output = call.id, call.wanted, inference.output
        self._facts = {name: memoryview(fact.tobytes()) for name, fact in inference.facts.items()}
        self._tensors = {name: Descriptor(fact.dtype.name, fact.shape) for name, fact in inference.facts.items()}
        self._tensors["output"] = output
        outputs = [output_document(name, self._tensors[name], is_binary) for name, is_binary in call.wanted.items()]
        self._frame = JSON.frame({"model_name": name, "model_version": VERSION, "outputs": outputs})
        self.encoding_bytes = 0
        if call.wanted.get("output") is False:
            check_list_length(output.size)
            self.encoding_bytes = JSON.encoding_bytes(output, as_list=True)

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> _Encoded:
        views = {"output": outputs[0], **self._facts}
        listed = [Content(views[n], self._tensors[n].element, True) for n, binary in self._wanted.items() if not binary]
        parts: list[Part] = JSON.assemble(self._frame, listed)
        binary = [views[name] for name, is_binary in self._wanted.items() if is_binary]
        return [*parts, *binary], sum(map(len, parts)) if binary else None, self._id, backend


def _read_for_pad(exchange: Exchange, model: LocalModel) -> InferCall:
    body, header_length = exchange.body, exchange.headers.get(HEADER_LENGTH)
    if header_length == b"0" and model:  # This is Triton's raw request, whose body is the one input.
        data = Tensor.model_construct(data=BytesPayload(body))
        return InferCall(None, {"data": data}, {}, dict.fromkeys(output_names(model), True))
    request, offset = split_body(body, header_length)
    tensors = request.tensors(body[offset:], offset, input_names(model))
    return InferCall(request.id, tensors, request.parameters or {}, request.wanted(output_names(model)))


async def _pad(exchange: Exchange, name: str, model: LocalModel, head: Head) -> Reply:
    async def decode() -> Decoded[_Encoded]:
        call, inference = await plan_inference(exchange, model, partial(_read_for_pad, exchange, model))
        return Decoded(inference.job, _PadEncoder(name, call, inference), [inference.payload])

    context = ("infer", name, head.key, head.size > 0 or exchange.headers.get(HEADER_LENGTH))
    parts, text_bytes, first_id, backend = await answer(exchange, context, decode, head.size)
    reply = await _reply(exchange, parts, text_bytes, first_id if head.id is None else head.id)
    reply.headers.append((b"padserve-backend", backend.encode()))
    return reply


_known: BoundedCache[tuple[bytes, int], tuple[InferCall, Layout]] = BoundedCache(2048)
"""Validated requests to gateways. Ragged traffic has only as many heads as it has lengths."""


def _read_for_gateway(exchange: Exchange, head: Head) -> InferCall:
    request, offset = split_body(exchange.body, exchange.headers.get(HEADER_LENGTH))
    tensors = request.tensors(exchange.body[offset:], offset, None)
    by_input = {given.name: plain(given.parameters) for given in request.inputs if given.parameters}
    parameters = plain(request.parameters or {})
    call = InferCall(request.id, tensors, parameters, request.wanted(None), by_input, request.is_binary_default)
    if head.size and (layout := Layout.of(tensors, offset)):
        _known.remember((head.key, len(exchange.body) - offset), (call._replace(tensors={}), layout))
    return call


async def _forward(exchange: Exchange, gateway: "Gateway", head: Head) -> Reply:
    if known := _known.get((head.key, len(exchange.body) - head.size)):
        call, arrays = known[0], known[1].arrays(exchange.body, head.size)
    else:
        call, arrays = await exchange.decode(partial(_read_for_gateway, exchange, head)), {}
    outputs = await gateway.infer(exchange, call, arrays)
    is_binary = call.wanted or dict.fromkeys(outputs, call.is_binary_default)
    made = InferBody({"model_name": gateway.model.name, "model_version": VERSION}, "outputs", outputs, is_binary, {})
    parts, text_bytes = await exchange.encode(made.encoding_bytes, made.encode)
    return await _reply(exchange, parts, text_bytes, call.id if head.id is None else head.id)
