"""Small /v2 requests to a gateway model, whose like it has answered before.

Such a request only becomes an entry in the queue, with no task, future or ticket. The replies of a batch are written in
one loop. Anything out of the ordinary is handed to the route's usual code.
"""

import time
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.memory import Memory
from padserve.errors import PadError
from padserve.formats.heads import json_length, read_head
from padserve.formats.infer_bodies import Frame
from padserve.formats.open_inference import HEADER_LENGTH, check_outputs
from padserve.gateway.batch import Answer, BatchReply
from padserve.gateway.entry import Entry
from padserve.gateway.model import GatewayModel
from padserve.repository.served import Repository
from padserve.server.http.connection import RequestHead, Socket, Take
from padserve.server.http.direct_channel import DirectChannel
from padserve.server.http.dispatch import respond
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.routes.v2_infer import addressee, frame_for, reply_with, stamp_of
from padserve.server.known_calls import KnownCall
from padserve.service.metrics import CLIENT_GONE
from padserve.service.ticket import read_request_id, read_traceparent

_BYTES_OF_AN_ENTRY = 2048
"""What a waiting request is charged beside its tensors."""
_SMALL_ANSWER_BYTES = 1 << 14
_REPLIES_IN_A_BURST = 32
"""Made before any is written. Writes in close succession cost less, since a proxy is woken once for several."""
_END = b"x-request-id: %b\r\ncontent-length: %d\r\n\r\n%b"
_BINARY_REPLY = b"%bcontent-type: application/octet-stream\r\n" + HEADER_LENGTH + b": %d\r\n" + _END
_JSON_REPLY = b"%bcontent-type: application/json\r\n" + _END


def take_inferences(repository: Repository, head: RequestHead) -> Take | None:
    named = head.route.scope["path_params"]
    model = repository.get(named["name"])
    return _Intake(repository, model, named.get("version", ""), head).enqueue if type(model) is GatewayModel else None


class _Intake:
    """Takes the requests that share one line and headers. What those say is looked up here, once."""

    def __init__(self, repository: Repository, model: GatewayModel, version: str, head: RequestHead) -> None:
        self.repository, self.model, self.version, self.head = repository, model, version, head
        self.route, self.request_id = head.route.label, head.by_name.get(b"x-request-id")
        self._known, self._addressee = repository.service.known, addressee(model, version, head.headers)
        self._json_length = json_length(head.by_name.get(HEADER_LENGTH))
        self._traceparent = read_traceparent(head.by_name.get(b"traceparent"))

    def enqueue(self, socket: Socket, body: bytes) -> bool:
        if not (json_head := read_head(body, self._json_length)):
            return False
        key, inference_id, size, lists = json_head
        known: KnownCall | None = self._known.get((self._addressee, key, len(body) - size))
        if known is None or (form := known.form) is None:
            return False
        elements, nbytes = known.splitter.unpack_from(body, size), _BYTES_OF_AN_ENTRY + len(body)
        if lists:
            if (listed := known.layout.read_lists(lists)) is None:
                return False
            elements, nbytes = (*elements, *listed), nbytes + known.layout.listed_bytes
        entry = _SmallEntry(form)
        entry.known, entry.order, entry.elements = known, known.order, elements
        if entry.has_empty_row() or not self.model.admit_small(self.version, form, nbytes):
            return False
        entry.intake, entry.socket, entry.inference_id = self, socket, inference_id
        entry.received, entry.nbytes, entry.traceparent = len(body), nbytes, self._traceparent
        socket.active = entry
        self.model.queue.add(entry)
        entry.opened = entry.came
        return True


class _SmallEntry(Entry):
    intake: _Intake
    socket: Socket
    known: KnownCall
    elements: tuple[bytes, ...]
    """Each input's, at the place that `order` gives."""
    order: Mapping[str, int]
    inference_id: str | None
    received: int
    nbytes: int
    """Its flat charge."""
    opened: float
    exchange: Exchange | None = None
    has_begun_reply = False

    @cached_property
    def inputs(self) -> dict[str, Array]:  # type: ignore[override]
        """Its tensors as arrays. They are made on first use, since most batches need only `elements_of`."""
        tensors = zip(self.known.layout.tensors, self.elements, strict=True)
        return {name: np.ndarray(shape, dtype, elements) for (name, shape, dtype), elements in tensors} | self.plan.made

    def elements_of(self, name: str) -> Memory:
        return self.elements[self.order[name]]

    def has_empty_row(self) -> bool:
        """Whether its mask or length marks no content in some row. A first byte other than 0 settles a single row."""
        for name in self.agreement.content_markers:
            if name in self.order and (self.rows > 1 or self.elements[self.order[name]][:1] in (b"", b"\0")):
                return self.agreement.has_empty_row(self.inputs)
        return False

    @classmethod
    def answer_at_once(cls, entries: Sequence[Entry], reply: BatchReply) -> None:
        first = next(entry for entry in entries if isinstance(entry, cls))
        service = first.intake.repository.service
        if not service.has_plain_replies or service.is_draining or reply.row_bytes > _SMALL_ANSWER_BYTES:
            return
        replies, routes, openings = first._replies(entries, reply), Counter[str](), list[float]()
        received = sent = charged = 0
        try:
            while burst := list(islice(replies, _REPLIES_IN_A_BURST)):
                answered, messages, sizes = zip(*burst, strict=True)
                routes.update([entry.intake.route for entry in answered])
                openings += [entry.opened for entry in answered]
                received += sum([entry.received for entry in answered])
                charged += sum([entry.nbytes for entry in answered])
                sent += sum(sizes)
                for entry, message in zip(answered, messages, strict=True):
                    entry.is_waiting = False
                    entry.socket.write_whole(message)
        finally:
            now = time.perf_counter()
            seconds = sorted([now - opened for opened in openings])
            service.metrics.count_answered(routes, received, sent, seconds)
            first.intake.model.release_small(len(seconds), charged, seconds)

    def _replies(self, entries: Sequence[Entry], reply: BatchReply) -> Iterator[tuple["_SmallEntry", bytes, int]]:
        """Each of a batch's entries that can be answered at once, with its HTTP message and the length of the body."""
        most_rows, stamp = _SMALL_ANSWER_BYTES / max(reply.row_bytes, 1), stamp_of(reply.answer(0).result())
        start, names = self.socket.start_of_reply(), reply.outputs.keys()
        frames: dict[Hashable, Frame] = {}
        for place, (entry, elements, shapes) in enumerate(zip(entries, reply.elements(), reply.shapes(), strict=True)):
            if type(entry) is not _SmallEntry or not entry.is_waiting or entry.rows > most_rows or entry.exchange:
                continue
            if (frame := frames.get((entry.call, shapes))) is None:
                if not entry.call.wanted.keys() <= names:
                    continue
                if entry.known.frame_key != (stamp, shapes):
                    frame_for(entry.known, entry.intake.model.name, entry.call, reply.answer(place).result())
                frame = frames[entry.call, shapes] = entry.known.frame
            body, text_bytes = frame.join(elements, entry.inference_id)
            request_id = read_request_id(entry.intake.request_id)
            if text_bytes is None:
                yield entry, _JSON_REPLY % (start, request_id, len(body), body), len(body)
            else:
                yield entry, _BINARY_REPLY % (start, text_bytes, request_id, len(body), body), len(body)

    def open_ticket(self) -> Exchange:
        """From here on it is counted as any other request is."""
        if self.exchange is None:
            intake, channel = self.intake, DirectChannel(self.socket, self.intake.head, b"", False)
            self.exchange = exchange = Exchange(intake.repository, channel.make_scope(), channel, intake.head.by_name)
            exchange.opened, exchange.received, exchange.model = self.opened, self.received, intake.model
            channel.has_more = False
            intake.model.admit(exchange, is_counted=True)
            exchange.count_as_work()
            exchange.charge(self.nbytes)
            intake.model.release_small(1, self.nbytes, [])
        self.exchange.batch_id = self.batch_id
        return self.exchange

    def take_answer(self, answer: Answer | PadError) -> None:
        exchange = self.open_ticket()
        work = respond(exchange, self.intake.route, partial(self._reply, exchange, answer))
        self.socket.active, exchange.channel.task = exchange.channel, self.socket.start_task(work)

    async def _reply(self, exchange: Exchange, answer: Answer | PadError) -> Reply:
        if isinstance(answer, PadError):
            raise answer.fresh()
        check_outputs(self.call.wanted, answer.outputs)
        exchange.claim.may_overdraw = True
        return await reply_with(exchange, self.intake.model, self.known, self.inference_id, self.call, answer.result())

    def hang_up(self) -> None:
        self.intake.model.queue.withdraw(self)
        self.open_ticket().close(self.intake.route, CLIENT_GONE, 0, "POST", self.intake.head.route.scope["path"])
