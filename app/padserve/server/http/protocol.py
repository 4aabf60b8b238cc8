"""HTTP/1.1 on httptools, which `padserve serve` gives to uvicorn as its `http` class.

It reads large bodies straight into pooled buffers, and starts no task for a small request that needs none.
It decides nothing about a request: it hands the app a `Channel`, and bounds headers and idle connections.
"""

import asyncio
import mmap
import select
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import unquote

import httptools
from starlette.types import Message

from padserve.errors import MalformedBody, PadError, Timeout, TooLarge
from padserve.server.http.channel import SCOPE_KEY, ClientGoneError, Headers
from padserve.server.http.connection import RequestHead, Route, Socket, Take
from padserve.server.http.direct_channel import STATUS_LINES, DirectChannel
from padserve.server.http.dispatch import dispatch
from padserve.server.http.exchange import refusal
from padserve.server.http.known_heads import END_OF_HEAD, learn_head, take_for
from padserve.service.metrics import UNMATCHED
from padserve.service.ticket import Ticket

if TYPE_CHECKING:
    from padserve.server.http.app import PadServe

MAX_HEAD_BYTES = 1 << 16
KEEP_ALIVE_SECONDS = 75
"""Longer than a proxy keeps an idle connection, so that it is the proxy that closes it."""
_WATCH_SECONDS = 1.0
_BODY_WAIT_SECONDS = 0.005
"""Some clients send even a small body after its head. A request waits this long for it before it needs a task."""
_scratch = mmap.mmap(-1, 1 << 15, mmap.MAP_PRIVATE)
"""Shared by all connections, since each read is taken out of it at once. Unlike a bytearray's, its slices are bytes."""
_SMALL_BODY_BYTES = len(_scratch) // 2


@lru_cache(256)
def _find_route(method: bytes, url: bytes, version: str) -> Route:
    parsed = httptools.parse_url(url)
    scope = {"type": "http", "http_version": version, "method": method.decode("ascii"), "raw_path": parsed.path}
    scope |= {"path": unquote(parsed.path.decode("ascii")), "query_string": parsed.query or b""}
    endpoint = PadProtocol.app.find_post(scope)
    return Route(scope, endpoint, endpoint.path if endpoint else UNMATCHED)


class PadProtocol(asyncio.BufferedProtocol, Socket):
    app: ClassVar["PadServe"]
    max_connections: ClassVar[int]
    """Past this, each new connection closes the one that has been idle for longest."""
    _idle: ClassVar[dict["PadProtocol", None]] = {}

    def __init__(self, server_state: Any, **others: Any) -> None:
        """uvicorn's `server_state` has the connections and tasks that it waits for when it stops, and the date."""
        Socket.__init__(self)
        self._server, self._service, self._loop = server_state, self.app.service, asyncio.get_running_loop()
        self._url = b""
        self._headers: Headers = []
        self._is_in_request = False
        """Whether the parser has begun a request, and not reached its end."""
        self._parsing: DirectChannel | None = None
        """The request whose body the parser is in."""
        self._waiting: deque[DirectChannel] = deque()
        self._body_timer: asyncio.TimerHandle | None = None
        self._head_bytes = 0
        """How much the parser has been fed since it last gave a request or some body."""
        self._idle_seconds = self._head_seconds = 0.0
        self._parser: Any = None
        self._renew_parser()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        transport.set_write_buffer_limits(high=1, low=0)  # Then "not paused" means that all is written.
        self._server.connections.add(self)
        self._watch = self._loop.call_later(_WATCH_SECONDS, self._check_idle)
        if len(self._server.connections) > self.max_connections and self._idle:
            longest_idle = next(iter(self._idle))
            del self._idle[longest_idle]
            longest_idle.transport.abort()
        self._idle[self] = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        self._server.connections.discard(self)
        self._idle.pop(self, None)
        if self.active:
            self.active.hang_up()
        self.resume_writing()
        self.wake_reader()
        self._parser = self._parsing = self.active = None  # Each refers to this, and would wait for the collector.
        self._waiting.clear()

    def shutdown(self) -> None:
        """uvicorn calls this when it stops."""
        self.keeps_alive = False
        if not self.active:
            self.transport.close()

    def pause_writing(self) -> None:
        self.is_writable.clear()

    def resume_writing(self) -> None:
        self.is_writable.set()

    def get_buffer(self, sizehint: int) -> mmap.mmap | memoryview:
        return _scratch if self.target is None else self.target

    def buffer_updated(self, nbytes: int) -> None:
        if self.target is not None:
            return self._fill_target(self.target, nbytes)
        data = _scratch[:nbytes]
        if self._is_in_request or self.active or self._waiting or self.transport.is_closing():
            return self._feed(data)
        text, _, body = data.partition(END_OF_HEAD)
        if (known := self._service.known.heads.get((text, nbytes))) is None:
            return self._feed(data, is_between_requests=True)
        head, take = known
        if not self._try_without_task(take, body):
            self._start_task(DirectChannel(self, head, body, False))

    def _fill_target(self, target: memoryview, nbytes: int) -> None:
        if nbytes < len(target):
            self.target = target[nbytes:]
        elif self.target_ends_body:  # Its bytes came past the parser, which still waits for them.
            self.target = None
            self.on_message_complete()
            self._renew_parser()
        else:
            self.target = None
            self.pause_reading()
            self.wake_reader()

    def _feed(self, data: bytes, is_between_requests: bool = False) -> None:
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._start_next()
            return self._refuse(MalformedBody("the request is not valid HTTP/1.1"))
        if self._head_bytes > MAX_HEAD_BYTES:
            return self._refuse(
                TooLarge(f"the request's line and headers are past the limit of {MAX_HEAD_BYTES} bytes")
            )
        if is_between_requests and len(self._waiting) == 1 and not self._is_in_request:
            learn_head(self.app.repository, data, self._waiting[0].head, self._waiting[0].body)
        if self._waiting and not self.active:
            self._start_next(may_wait=True)
        if len(self._waiting) > (0 if self.active else 1) or (
            self._parsing and len(self._parsing.body) > _SMALL_BODY_BYTES
        ):
            self.pause_reading()  # The rest stays in the socket until it has been admitted.

    def on_message_begin(self) -> None:
        self._is_in_request = True

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._parsing:  # Otherwise it is a trailer.
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        version = parser.get_http_version()
        route = _find_route(parser.get_method(), self._url, version)
        head = RequestHead(route, self._headers, dict(self._headers), version != "1.0" and parser.should_keep_alive())
        self._parsing = DirectChannel(self, head, b"", True)
        self._url, self._headers, self._head_bytes = b"", [], 0
        self._waiting.append(self._parsing)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if (channel := self._parsing) and not channel.is_finished:
            channel.body += body
            if self.reader:
                self.wake_reader()

    def on_message_complete(self) -> None:
        self._is_in_request = False
        if channel := self._parsing:
            channel.is_arriving, self._parsing = False, None
            if self.reader:
                self.wake_reader()

    @property
    def default_headers(self) -> Headers:
        return self._server.default_headers  # type: ignore[no-any-return]

    def start_task(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = self._loop.create_task(self._run(work))
        self._server.tasks.add(task)
        return task

    def end_request(self) -> None:
        self.active, self._head_bytes, self._idle_seconds, self._head_seconds = None, 0, 0.0, 0.0
        if not self.keeps_alive or self.transport.is_closing():
            return self.transport.close()
        self._idle[self] = None
        if self._waiting:
            self._loop.call_soon(self._start_next)  # A direct call would recurse through a run of pipelined requests.
        elif self.is_read_paused:
            self.resume_reading()

    def _start_next(self, may_wait: bool = False) -> None:
        if self.active or not self._waiting or self.transport.is_closing():
            return
        channel = self._waiting[0]
        if may_wait and channel.is_arriving and channel.expects_a_body_within(_SMALL_BODY_BYTES):
            self._idle.pop(self, None)
            self._body_timer = self._body_timer or self._loop.call_later(_BODY_WAIT_SECONDS, self._start_next)
            return
        if self._body_timer:
            self._body_timer.cancel()
            self._body_timer = None
        self._waiting.popleft()
        if self.is_read_paused and not (self._waiting or channel.is_arriving):
            self.resume_reading()
        take = None if channel.is_arriving else take_for(self.app.repository, channel.head, len(channel.body))
        if not self._try_without_task(take, channel.body):
            self._start_task(channel)

    def _try_without_task(self, take: Take | None, body: bytes) -> bool:
        """Starts on a request, unless it needs a task. So it does if its client has not read the last reply."""
        self._idle.pop(self, None)
        if take is None or self._service.is_draining or self.transport.get_write_buffer_size():
            return False
        return take(self, body)

    def _start_task(self, channel: DirectChannel) -> None:
        self.active, route, repository = channel, channel.head.route, self.app.repository
        self.keeps_alive &= channel.head.keeps_alive
        if route.endpoint:
            channel.task = self.start_task(dispatch(repository, route.endpoint, channel.make_scope(), channel))
        else:
            channel.task = self.start_task(self._route(channel))

    async def _run(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except BaseException:
            self.transport.abort()
            raise
        finally:
            self._server.tasks.discard(asyncio.current_task())

    async def _route(self, channel: DirectChannel) -> None:
        """Through FastAPI's router. Every route replies by the channel, and so has no use for ASGI's two calls."""
        scheme = "https" if self.transport.get_extra_info("sslcontext") else "http"
        await self.app({**channel.make_scope(), "scheme": scheme, SCOPE_KEY: channel}, _no_message, _no_message)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer h2c, and the parser then drops the body. Parse again without."""
        if (method := self._parser.get_method()) == b"CONNECT":
            return self._refuse(MalformedBody("this server is not a proxy"))
        headers = [b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade"]
        head = b"".join([method, b" ", self._url, b" HTTP/1.1\r\n", *headers, b"\r\n"])
        self._url, self._headers, self._head_bytes = b"", [], 0
        self._renew_parser()
        self._feed(head + rest)

    def _renew_parser(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _check_idle(self) -> None:
        self._watch = self._loop.call_later(_WATCH_SECONDS, self._check_idle)
        if self.active:
            if self.is_read_paused and self._has_peer_left():
                self.transport.abort()
            return
        if self._head_bytes:
            self._head_seconds += _WATCH_SECONDS
        else:
            self._idle_seconds += _WATCH_SECONDS
        stall_timeout = self._service.settings.stall_timeout
        if self._idle_seconds > KEEP_ALIVE_SECONDS or self._head_seconds > 2 * stall_timeout + 2:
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

    def _refuse(self, error: PadError) -> None:
        """For bytes that the app cannot be given as a request."""
        if not self.transport.is_closing() and not (self.active and self.active.has_begun_reply):
            headers = self._parsing.head.headers if self._parsing else self._headers
            ticket = Ticket(self._service, dict(headers).get(b"x-request-id"))
            reply = refusal(ticket.refuse(error))
            body = b"".join(reply.parts)
            own = {b"content-length": b"%d" % len(body), b"x-request-id": ticket.request_id, b"connection": b"close"}
            head = b"".join(b"%b: %b\r\n" % header for header in [*reply.headers, *own.items()])
            self.transport.write(b"%b%b\r\n%b" % (STATUS_LINES[error.status], head, body))
            ticket.close(UNMATCHED, error.status, len(body), "", "")
        self.transport.close()


async def _no_message(*message: Message) -> Any:
    raise ClientGoneError
