"""uvicorn's HTTP protocol, receiving bodies straight into pooled buffers and sending replies straight from them.

This and direct_channel.py lean on uvicorn's insides, so run.py uses them only on the versions that they were tested
with. They decide nothing about a request: they hand the app a `Channel`, and bound what uvicorn leaves open (headers,
idle connections).
"""

import asyncio
import select
from collections import OrderedDict
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from padserve.errors import MalformedBody, PadError, Timeout, TooLarge
from padserve.formats.payloads import Part
from padserve.server.http.channel import SCOPE_KEY
from padserve.server.http.direct_channel import DirectChannel, Inlet
from padserve.server.http.dispatch import dispatch
from padserve.server.http.exchange import refusal
from padserve.service.metrics import UNMATCHED
from padserve.service.service import Service
from padserve.service.ticket import Ticket

MAX_HEAD_BYTES = 1 << 16
_WATCH_SECONDS = 1.0
_scratch = memoryview(bytearray(1 << 15))
"""Shared by all connections, since the parser is done with it before the next read."""


@lru_cache(64)
def _split_url(url: bytes) -> tuple[str, bytes, bytes]:
    """The path, the same as it was sent, and the query."""
    parsed = httptools.parse_url(url)
    return unquote(parsed.path.decode("ascii")), parsed.path, parsed.query or b""


class _Reader(asyncio.BufferedProtocol):
    """Says where the socket's bytes go. A class of its own, as event loops treat any `asyncio.Protocol` as plain."""

    def __init__(self, http: "PadProtocol") -> None:
        self.http, self.inlet = http, http.inlet

    def get_buffer(self, sizehint: int) -> memoryview:
        return _scratch if self.inlet.target is None else self.inlet.target

    def buffer_updated(self, nbytes: int) -> None:
        inlet = self.inlet
        if inlet.target is None:
            self.http.feed(_scratch[:nbytes])
        elif nbytes < len(inlet.target):
            inlet.target = inlet.target[nbytes:]
        else:
            inlet.target = None
            self.http.end_target(inlet.ends_body)

    def connection_lost(self, exc: Exception | None) -> None:
        self.http.connection_lost(exc)

    def pause_writing(self) -> None:
        self.http.pause_writing()

    def resume_writing(self) -> None:
        self.http.resume_writing()


class PadProtocol(HttpToolsProtocol):
    service: ClassVar[Service]
    max_connections: ClassVar[int]
    """Past this, each new connection closes the one that has been idle for longest."""
    _idle: ClassVar[OrderedDict["PadProtocol", None]] = OrderedDict()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.inlet = Inlet()
        self._head_bytes = 0
        """How much the parser has been fed since it last gave a request or some body."""
        self._idle_seconds = self._head_seconds = 0.0
        self._watch = self.loop.call_later(_WATCH_SECONDS, self._check_idle)
        self._active: RequestResponseCycle | None = None
        self._channel: DirectChannel | None = None
        self._shed_longest_idle()
        self._idle[self] = None
        transport.set_protocol(_Reader(self))
        transport.set_write_buffer_limits(high=1, low=0)  # Then "not paused" means that all is written.

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        self._idle.pop(self, None)
        if self._active is not None:  # Of pipelined requests, uvicorn tells only the last.
            self._active.disconnected = True
        if self._channel is not None:
            self._channel.hang_up()
        super().connection_lost(exc)

    def feed(self, data: Part) -> None:
        cycle = self.cycle
        held = len(cycle.body) if cycle else 0
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(MalformedBody("the request is not valid HTTP/1.1"))
        if self.cycle is not cycle or (cycle and len(cycle.body) != held):
            self._head_bytes = 0
            if self.cycle.more_body and len(self.cycle.body) > len(_scratch) // 2:
                self.flow.pause_reading()  # the rest stays in the socket until it has been admitted
        elif (head_bytes := self._head_bytes + len(data)) > MAX_HEAD_BYTES:
            self._refuse(TooLarge(f"the request's line and headers are past the limit of {MAX_HEAD_BYTES} bytes"))
        else:
            self._head_bytes = head_bytes

    def on_headers_complete(self) -> None:
        # This and the next two are uvicorn's steps without the features that run.py leaves off, in half the time.
        parser, last, app = self.parser, self.cycle, self.app
        scope: Any = self.scope
        scope["method"], scope["http_version"] = parser.get_method().decode("ascii"), parser.get_http_version()
        self._is_upgrade = parser.should_upgrade()
        if self._is_upgrade:
            return
        scope["path"], scope["raw_path"], scope["query_string"] = _split_url(self.url)
        self.cycle = RequestResponseCycle(
            scope,
            self.transport,
            self.flow,
            self.logger,
            self.access_logger,
            self.access_log,
            self.server_state.default_headers,
            asyncio.Event(),
            self.expect_100_continue,
            scope["http_version"] != "1.0" and parser.should_keep_alive(),
            self.on_response_complete,
        )
        if last is None or last.response_complete:
            self._start_asgi_task(self.cycle, app)
        else:
            self.flow.pause_reading()
            self.pipeline.appendleft((self.cycle, app))

    def on_body(self, body: bytes) -> None:
        cycle = self.cycle
        if not (self._is_upgrade or cycle.response_complete):
            cycle.body += body
            cycle.message_event.set()

    def on_message_complete(self) -> None:
        if not self._is_upgrade:
            self.cycle.more_body = False
            self.cycle.message_event.set()

    def end_target(self, ends_body: bool) -> None:
        """The reader's buffer is full. Its bytes came past the parser, which still waits for them."""
        if ends_body:
            self.on_message_complete()
            self._renew_parser()
        else:
            self.flow.pause_reading()
            self.cycle.message_event.set()

    def on_response_complete(self) -> None:
        # Unlike uvicorn's, this sets no timer for each request, and reads no further while pipelined ones wait.
        self._active, self._head_bytes, self._idle_seconds, self._head_seconds = None, 0, 0.0, 0.0
        self._channel = None
        if self.transport.is_closing():
            return
        self._idle[self] = None
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        if not self.pipeline:
            self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._active, self._channel = cycle, DirectChannel(self.inlet, cycle)
        self._idle.pop(self, None)
        scope: Any = cycle.scope
        scope[SCOPE_KEY] = self._channel
        self._channel.task = self.loop.create_task(self._run(cycle, app))
        self.tasks.add(self._channel.task)

    async def _run(self, cycle: RequestResponseCycle, app: Any) -> None:
        scope: Any = cycle.scope
        try:
            if endpoint := app.find_post(scope):
                await dispatch(app.repository, endpoint, scope, scope[SCOPE_KEY])
            else:
                await cycle.run_asgi(app)
        except BaseException:
            self.transport.abort()
            raise
        finally:
            # The scope and the channel refer to each other, and would wait for the cycle collector.
            self.tasks.discard(scope.pop(SCOPE_KEY).task)

    def _decline_upgrade(self, rest: Part) -> None:
        """Java's client and `curl --http2` offer h2c, and the parser then drops the body. Parse again without."""
        if self.scope["method"] == "CONNECT":
            return self._refuse(MalformedBody("this server is not a proxy"))
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self._renew_parser()
        self.feed(b"".join([self.scope["method"].encode(), b" ", self.url, b" HTTP/1.1\r\n", *headers, b"\r\n", rest]))

    def _renew_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _check_idle(self) -> None:
        self._watch = self.loop.call_later(_WATCH_SECONDS, self._check_idle)
        if self._active:
            if self.flow.read_paused and self._has_peer_left():
                self.transport.abort()
            return
        if self._head_bytes:
            self._head_seconds += _WATCH_SECONDS
        else:
            self._idle_seconds += _WATCH_SECONDS
        stall_timeout = self.service.settings.stall_timeout
        if self._idle_seconds > self.timeout_keep_alive or self._head_seconds > 2 * stall_timeout + 2:
            self.transport.abort()
        elif self._head_seconds > stall_timeout:
            self._refuse(Timeout(f"the request's headers did not arrive within {stall_timeout:g} s"))

    def _has_peer_left(self) -> bool:
        """While a request waits unread, the event loop does not look at its socket, and would not tell."""
        with suppress(OSError, ValueError, AttributeError):  # Only Linux has POLLRDHUP.
            poll = select.poll()
            poll.register(self.transport.get_extra_info("socket").fileno(), select.POLLRDHUP)
            return bool(poll.poll(0))
        return False

    def _shed_longest_idle(self) -> None:
        if len(self.connections) > self.max_connections and self._idle:
            longest = next(iter(self._idle))
            del self._idle[longest]
            longest.transport.abort()

    def _refuse(self, error: PadError) -> None:
        """For what never becomes a request that the app sees."""
        if not self.transport.is_closing() and not (self._active and self._active.response_started):
            ticket = Ticket(self.service, dict(self.headers or ()).get(b"x-request-id") if self._is_in_head else None)
            reply = refusal(ticket.refuse(error))
            body = b"".join(reply.parts)
            own = {b"content-length": b"%d" % len(body), b"x-request-id": ticket.request_id, b"connection": b"close"}
            head = b"".join(b"%b: %b\r\n" % header for header in [*reply.headers, *own.items()])
            self.transport.write(b"%b%b\r\n%b" % (STATUS_LINE[error.status], head, body))
            ticket.close(UNMATCHED, error.status, len(body), "", "")
        self.transport.close()

    @property
    def _is_in_head(self) -> bool:
        """Whether `headers` are of the request being parsed, and not left from one that has been answered."""
        return self.cycle is None or self.cycle.scope is not self.scope or not self.cycle.response_complete
