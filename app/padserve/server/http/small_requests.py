"""Small /v2 requests to a gateway model, whose like it has answered before.

Such a request only becomes an entry in the queue, with no task, future or ticket. The replies of a batch are written in
one loop. Anything out of the ordinary is handed to the route's usual code.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.memory import Memory
from padserve.errors import PadError
from padserve.formats.heads import read_head
from padserve.formats.infer_bodies import Frame
from padserve.formats.open_inference import HEADER_LENGTH, check_outputs
from padserve.gateway.batch import Answer, BatchReply
from padserve.gateway.entry import Entry
from padserve.gateway.model import GatewayModel
from padserve.repository.served import Repository
from padserve.server.http.direct_channel import DirectChannel
from padserve.server.http.dispatch import respond
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.routes.v2_infer import frame_for, key_of, reply_with, stamp_of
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


def enqueue(repository: Repository, channel: DirectChannel) -> bool:
    """For a request that has wholly arrived. False if it is not of this sort, in which case nothing has changed."""
    service, head, body = repository.service, channel.head, channel.body
    model, version = repository.get(head.route.model), head.route.version
    if type(model) is not GatewayModel or head.is_compressed or not service.may_skip_admission(head.by_name):
        return False
    if not (json_head := read_head(body, head.json_length)):
        return False
    key, inference_id, size, lists = json_head
    known: KnownCall | None = service.known.get(key_of(model, version, key, len(body) - size, head.for_model))
    if known is None or (form := known.form) is None:
        return False
    elements = known.splitter.unpack_from(body, size)
    entry, nbytes = _SmallEntry(form), _BYTES_OF_AN_ENTRY + len(body)
    if lists:
        if (listed := known.layout.read_lists(lists)) is None:
            return False
        elements, nbytes = (*elements, *listed), nbytes + known.layout.listed_bytes
    entry.known, entry.order, entry.elements = known, known.order, elements
    if entry.has_empty_row() or not model.admit_small(version, form, nbytes):
        return False
    entry.repository, entry.model, entry.channel = repository, model, channel
    entry.route, entry.request_id, entry.inference_id = head.route.label, head.request_id, inference_id
    entry.received, entry.nbytes, entry.exchange, channel.body = len(body), nbytes, None, b""
    if head.traceparent:
        entry.traceparent = read_traceparent(head.traceparent)
    channel.on_hang_up = entry.leave
    model.queue.add(entry)
    entry.opened = entry.came
    return True


class _SmallEntry(Entry):
    repository: Repository
    model: GatewayModel
    channel: DirectChannel
    known: KnownCall
    elements: tuple[bytes, ...]
    """Each input's, at the place that `order` gives."""
    order: Mapping[str, int]
    route: str
    request_id: bytes | None
    inference_id: str | None
    received: int
    nbytes: int
    """Its flat charge."""
    opened: float
    exchange: Exchange | None

    @cached_property
    def inputs(self) -> dict[str, Array]:  # type: ignore[override]
        """Most batches need only `elements_of`."""
        tensors = zip(self.known.layout.tensors, self.elements, strict=True)
        return {name: np.ndarray(shape, dtype, elements) for (name, shape, dtype), elements in tensors} | self.plan.made

    def elements_of(self, name: str) -> Memory:
        return self.elements[self.order[name]]

    def has_empty_row(self) -> bool:
        """Mostly there is one row, whose mask or length shows in its first byte that it marks something."""
        for name in self.agreement.content_markers:
            if name in self.order and (self.rows > 1 or self.elements[self.order[name]][:1] in (b"", b"\0")):
                return self.agreement.has_empty_row(self.inputs)
        return False

    @classmethod
    def answer_at_once(cls, entries: Sequence[Entry], reply: BatchReply) -> None:
        first = next(entry for entry in entries if isinstance(entry, cls))
        service = first.repository.service
        if not service.has_plain_replies or service.is_draining:
            return
        replies, routes, openings = first._replies(entries, reply), defaultdict[str, int](int), list[float]()
        received = sent = charged = 0
        try:
            while burst := list(islice(replies, _REPLIES_IN_A_BURST)):
                for entry, _, size in burst:
                    entry.is_waiting = False
                    routes[entry.route] += 1
                    received += entry.received
                    sent += size
                    charged += entry.nbytes
                    openings.append(entry.opened)
                for entry, message, _ in burst:
                    entry.channel.write_whole(message)
        finally:
            now = time.perf_counter()
            seconds = sorted([now - opened for opened in openings])
            service.metrics.count_answered(routes, received, sent, seconds)
            first.model.release_small(len(seconds), charged, seconds)

    def _replies(self, entries: Sequence[Entry], reply: BatchReply) -> Iterator[tuple["_SmallEntry", bytes, int]]:
        """Each of a batch's entries that can be answered at once, with its HTTP message and the length of the body."""
        most_rows, stamp = _SMALL_ANSWER_BYTES / max(reply.row_bytes, 1), stamp_of(reply.answer(0).result())
        start, names = self.channel.start_of_reply(), set(reply.names)
        frames: dict[Hashable, Frame] = {}
        for place, (entry, arrays, shapes) in enumerate(zip(entries, reply.arrays, reply.shapes, strict=True)):
            if type(entry) is not _SmallEntry or not entry.is_waiting or entry.rows > most_rows or entry.exchange:
                continue
            if (frame := frames.get((entry.call, shapes))) is None:
                if not entry.call.wanted.keys() <= names:
                    continue
                if entry.known.frame_key != (stamp, shapes):
                    frame_for(entry.known, entry.model.name, entry.call, reply.answer(place).result())
                frame = frames[entry.call, shapes] = entry.known.frame
            parts, text_bytes = frame.fill(arrays, entry.inference_id)
            body, request_id = b"".join(parts), read_request_id(entry.request_id)
            if text_bytes is None:
                yield entry, _JSON_REPLY % (start, request_id, len(body), body), len(body)
            else:
                yield entry, _BINARY_REPLY % (start, text_bytes, request_id, len(body), body), len(body)

    def open_ticket(self) -> Exchange:
        """From here on it is counted as any other request is."""
        if self.exchange is None:
            scope, headers = self.channel.make_scope(), self.channel.head.by_name
            self.exchange = exchange = Exchange(self.repository, scope, self.channel, headers)
            exchange.opened, exchange.received, exchange.model = self.opened, self.received, self.model
            self.channel.has_more = False
            self.model.admit(exchange, is_counted=True)
            exchange.count_as_work()
            exchange.charge(self.nbytes)
            self.model.release_small(1, self.nbytes, [])
        self.exchange.batch_id = self.batch_id
        return self.exchange

    def take_answer(self, answer: Answer | PadError) -> None:
        exchange = self.open_ticket()
        self.channel.continue_in_task(respond(exchange, self.route, partial(self._reply, exchange, answer)))

    async def _reply(self, exchange: Exchange, answer: Answer | PadError) -> Reply:
        if isinstance(answer, PadError):
            raise answer.fresh()
        check_outputs(self.call.wanted, answer.outputs)
        exchange.claim.may_overdraw = True
        return await reply_with(exchange, self.model, self.known, self.inference_id, self.call, answer.result())

    def leave(self) -> None:
        self.model.queue.withdraw(self)
        self.open_ticket().close(self.route, CLIENT_GONE, 0, "POST", self.channel.head.route.scope["path"])
