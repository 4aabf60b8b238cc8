"""/v2/models/NAME/infer."""

from collections.abc import Hashable
from functools import lru_cache, partial

from starlette.types import Scope

from padserve.errors import PadError
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.media import BYTES
from padserve.formats.compression import compress, pick_encoding
from padserve.formats.heads import Head, read_head
from padserve.formats.infer_bodies import opening_of, write_body, writing_bytes
from padserve.formats.open_inference import HEADER_LENGTH, InferCall, InferResult, check_outputs, split_body
from padserve.formats.payloads import BytesPayload, Part
from padserve.formats.schemas.requests import Tensor
from padserve.gateway.batch import Answer
from padserve.gateway.delivery import SMALL_ANSWER_BYTES
from padserve.gateway.entry import Entry
from padserve.gateway.model import GatewayModel
from padserve.gateway.upstreams.headers import counted_headers
from padserve.repository.served import Repository
from padserve.server.http.channel import Channel, Headers
from padserve.server.http.dispatch import respond
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.passing import pass_through
from padserve.server.http.replying import reply_headers
from padserve.server.known_calls import KnownCall, keep_call
from padserve.service.metrics import CLIENT_GONE
from padserve.service.model import Model

_BYTES_OF_AN_ENTRY = 2048
"""What a waiting request is charged beside its tensors."""
_JSON_HEADERS = [(b"content-type", JSON.media_type)]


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
    head = read_head(body, header_length)
    key = head and _key_of(model, version, head, len(body), exchange.scope["headers"])
    known: KnownCall | None = exchange.service.known.get(key)
    if head and known and (inputs := known.layout.arrays(body, head.size, head.lists)) is not None:
        request_id, call = head.id, known.call
        await exchange.hold(sum([inputs[name].nbytes for name, _, _ in known.layout.lists]))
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
        known = keep_call(exchange.service, key, call, tensors, inputs, offset) if head and not to else None
    result = await model.infer(exchange, version, call, inputs)
    if known and isinstance(model, GatewayModel):
        known.form = model.form_of(version, call, inputs)
    return await _reply(exchange, model, request_id, call, result)


async def _infer_raw(exchange: Exchange, model: Model, version: str) -> Reply:
    """Triton's raw binary request, whose body is the model's one input."""
    tensors: dict[str, Tensor] = {"data": Tensor.model_construct(data=BytesPayload(exchange.body))}
    if isinstance(model, GatewayModel):
        tensors = {**await model.as_only_input(exchange.body, version, is_file=False)}
    wanted = dict.fromkeys(model.output_names or (), True)
    call = InferCall(wanted, is_binary_default=True, headers=exchange.headers_for(model))
    result = await model.infer(exchange, version, call, await model.load(exchange, tensors))
    return await _reply(exchange, model, None, call, result)


def _key_of(model: Model, version: str, head: Head, body_bytes: int, headers: Headers) -> Hashable:
    ignored = model.ignored_headers
    counting = () if ignored is None else [pair for pair in headers if _may_count(pair[0], ignored)]
    return model, version, head.key, body_bytes - head.size, *counting


@lru_cache(1024)
def _may_count(name: bytes, ignored: frozenset[str]) -> bool:
    """`Connection` has a say in which other headers do."""
    return name == b"connection" or bool(counted_headers([(name.decode("latin-1"), "")], ignored))


def begin(repository: Repository, route: str, scope: Scope, channel: Channel) -> bool:
    """Adds a small request to its gateway's queue with no task, if one like it has been answered before.

    Otherwise it changes nothing and returns False, and `infer` takes the request.
    """
    path, service, arrived = scope["path_params"], repository.service, channel.peek_arrived()
    model = repository.get(path["name"])
    if arrived is None or not isinstance(model, GatewayModel) or service.is_draining:
        return False
    body, headers = memoryview(arrived), dict(scope["headers"])
    if b"content-encoding" in headers or not (head := read_head(body, headers.get(HEADER_LENGTH))):
        return False
    known: KnownCall | None = service.known.get(
        _key_of(model, path.get("version", ""), head, len(body), scope["headers"])
    )
    if not (known and known.form) or len(body) > service.settings.max_body_bytes:
        return False
    if service.has_key and not service.is_its_key(headers.get(b"authorization", b"")):
        return False
    inputs = known.layout.arrays(body, head.size, head.lists)
    if inputs is None or not model.takes(known.form, inputs):
        return False
    exchange = _Queued(repository, scope, channel, headers)
    exchange.claim.share = model.share
    exchange.held = _BYTES_OF_AN_ENTRY + len(body) + (known.form.nbytes if head.lists else 0)
    if not exchange.claim.try_resize(exchange.held):
        return False
    model.admit(exchange, is_counted=True)
    exchange.admit_work()
    exchange.received, channel.has_more, channel.on_hang_up = len(body), False, exchange.leave
    exchange.model, exchange.route, exchange.call, exchange.inference_id = model, route, known.call, head.id
    exchange.entry = model.enqueue(exchange, known.form, known.call, inputs, exchange.answer)
    return True


class _Queued(Exchange):
    """A request that waits in a gateway's queue, and has no task."""

    model: GatewayModel
    route: str
    call: InferCall
    inference_id: str | None
    entry: Entry

    def answer(self, answer: Answer | PadError) -> None:
        """A small answer is written at once. Anything else gets a task, as any other request has."""
        channel = self.channel
        channel.on_hang_up = None
        del self.entry
        if isinstance(answer, PadError):
            return channel.continue_in_task(respond(self, self.route, partial(_raise, answer)))
        result = answer.result()
        is_small = sum([array.nbytes for array in result.outputs.values()]) <= SMALL_ANSWER_BYTES
        try:
            check_outputs(self.call.wanted, result.outputs)
            if not is_small:
                work = partial(_reply, self, self.model, self.inference_id, self.call, result)
                return channel.continue_in_task(respond(self, self.route, work))
            parts, headers = _write(self.model.name, self.inference_id, self.call, result)
        except Exception as error:
            return channel.continue_in_task(respond(self, self.route, partial(_raise, error)))
        size, settings = sum(map(len, parts)), self.service.settings
        if settings.compress_replies or not channel.write_now(
            200, reply_headers(self, headers, size, closes=self.service.is_draining), parts, size
        ):
            self.charge(size)
            return channel.continue_in_task(respond(self, self.route, partial(_compressed, self, parts, headers)))
        self.close(self.route, 200, size, "POST", self.scope["path"])

    def leave(self) -> None:
        self.model.queue.withdraw(self.entry)
        del self.entry
        self.close(self.route, CLIENT_GONE, 0, "POST", self.scope["path"])


async def _raise(error: Exception) -> Reply:
    raise error.fresh() if isinstance(error, PadError) else error


async def _reply(
    exchange: Exchange, model: Model, request_id: str | None, call: InferCall, result: InferResult
) -> Reply:
    nbytes = writing_bytes(result.outputs, call.wanted or dict.fromkeys(result.outputs, call.is_binary_default))
    parts, headers = await exchange.encode(nbytes, partial(_write, model.name, request_id, call, result))
    if exchange.backend:
        headers = [*headers, (b"padserve-backend", exchange.backend.name.encode())]
    return await _compressed(exchange, parts, headers)


def _write(name: str, request_id: str | None, call: InferCall, result: InferResult) -> tuple[list[Part], Headers]:
    opening = _opening(name, result.version)
    if result.parameters:
        opening = b'{"parameters":%b,%b' % (JSON.encode(result.parameters), opening[1:])
    if request_id is not None:
        opening = b'{"id":%b,%b' % (JSON.encode(request_id), opening[1:])
    is_binary = call.wanted or dict.fromkeys(result.outputs, call.is_binary_default)
    parts, text_bytes = write_body(opening, result.outputs, is_binary, result.output_parameters)
    if text_bytes is None:
        return parts, _JSON_HEADERS
    return parts, [(b"content-type", BYTES), (HEADER_LENGTH, b"%d" % text_bytes)]


async def _compressed(exchange: Exchange, parts: list[Part], headers: Headers) -> Reply:
    """If the server compresses replies, and the client takes that."""
    accepted = exchange.headers.get(b"accept-encoding", b"")
    if exchange.service.settings.compress_replies and (encoding := pick_encoding(accepted)):
        packed = await exchange.encode(sum(map(len, parts)), partial(compress, parts, encoding))
        return Reply(packed, [*headers, (b"content-encoding", encoding.encode())])
    return Reply(parts, headers)


@lru_cache(256)
def _opening(name: str, version: str) -> bytes:
    return opening_of({"model_name": name, "model_version": version}, "outputs")
