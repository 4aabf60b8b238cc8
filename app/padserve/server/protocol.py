"""uvicorn's HTTP protocol, receiving bodies straight into pooled buffers and sending replies straight from them.

The only module that leans on uvicorn's insides, which is why pyproject.toml pins its version. It decides nothing about
a request: it hands the app a `Channel`, and bounds what uvicorn leaves open (headers, idle connections).
"""

import asyncio
import fcntl
import json
import sys
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from padserve.errors import MalformedBody, PadError, Timeout, TooLarge
from padserve.formats.payloads import Part, slices
from padserve.server.channel import SCOPE_KEY, Channel, ClientGoneError, Headers, stalled

MAX_HEAD_BYTES = 1 << 16
_JOIN_BYTES = 1 << 15
"""Up to here a copy is cheaper than a second write."""
_WRITE_BYTES = 2 << 20
"""TLS copies what it is handed."""
_WATCH_SECONDS = 1.0
_scratch = memoryview(bytearray(1 << 15))
"""Shared by all connections, since the parser is done with it before the next read."""


class _Reader(asyncio.BufferedProtocol):
    """Says where the socket's bytes go. A class of its own, as event loops treat any `asyncio.Protocol` as plain."""

    def __init__(self, http: "PadProtocol") -> None:
        self.http = http
        self.target: memoryview | None = None
        """What is still to fill of a body's buffer."""

    def get_buffer(self, sizehint: int) -> memoryview:
        return _scratch if self.target is None else self.target

    def buffer_updated(self, nbytes: int) -> None:
        if self.target is None:
            self.http.feed(_scratch[:nbytes])
        elif nbytes < len(self.target):
            self.target = self.target[nbytes:]
        else:
            self.target = None
            self.http.end_body()

    def connection_lost(self, exc: Exception | None) -> None:
        self.target = None
        self.http.connection_lost(exc)

    def pause_writing(self) -> None:
        self.http.pause_writing()

    def resume_writing(self) -> None:
        self.http.resume_writing()


class PadProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.reader = _Reader(self)
        self._head_bytes = 0
        """Fed to the parser since it last gave a request or some body."""
        self._idle_seconds = self._head_seconds = 0.0
        self._watch = self.loop.call_later(_WATCH_SECONDS, self._check_idle)
        self._stall_timeout: float = getattr(self.config, "stall_timeout", self.timeout_keep_alive)
        self._active: RequestResponseCycle | None = None
        transport.set_protocol(self.reader)
        transport.set_write_buffer_limits(high=1, low=0)  # so that "not paused" means that all is written

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        if self._active is not None:  # uvicorn tells only the last of a pipeline
            self._active.disconnected = True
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

    def end_body(self) -> None:
        """The body has come past the parser, which still waits for it."""
        self.on_message_complete()
        self._renew_parser()

    def on_response_complete(self) -> None:
        # As uvicorn's, less its timer for each request, and reading no further while a pipeline is waiting.
        self._active, self._head_bytes, self._idle_seconds, self._head_seconds = None, 0, 0.0, 0.0
        if self.transport.is_closing():
            return
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        if not self.pipeline:
            self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._active = cycle
        self.tasks.add(self.loop.create_task(self._run(cycle, app)))

    async def _run(self, cycle: RequestResponseCycle, app: Any) -> None:
        scope: Any = cycle.scope
        scope[SCOPE_KEY] = _DirectChannel(self, cycle)
        try:
            await cycle.run_asgi(app)
        finally:
            del scope[SCOPE_KEY]  # or the two would wait for the cycle collector
            self.tasks.discard(asyncio.current_task(self.loop))

    def _should_upgrade(self) -> bool:
        return True  # which makes uvicorn leave the request to `_decline_upgrade`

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
            return
        if self._head_bytes:
            self._head_seconds += _WATCH_SECONDS
        else:
            self._idle_seconds += _WATCH_SECONDS
        if self._idle_seconds > self.timeout_keep_alive or self._head_seconds > 2 * self._stall_timeout + 2:
            self.transport.abort()
        elif self._head_seconds > self._stall_timeout:
            self._refuse(Timeout(f"the request's headers did not arrive within {self._stall_timeout:g} s"))

    def _refuse(self, error: PadError) -> None:
        """For what never becomes a request that the app sees."""
        if not self.transport.is_closing() and not (self._active and self._active.response_started):
            body = json.dumps(error.to_json()).encode()
            head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
            self.transport.write(STATUS_LINE[error.status] + head + body)
        self.transport.close()


class _DirectChannel(Channel):
    def __init__(self, http: PadProtocol, cycle: RequestResponseCycle) -> None:
        self._http, self._cycle = http, cycle
        self._receive: Any = cycle.receive
        self.has_more = True

    def take_arrived(self) -> Part | None:
        cycle = self._cycle
        if cycle.more_body:
            return None
        body, cycle.body, self.has_more = cycle.body, bytearray(), False
        return body

    async def read_into(self, buffer: memoryview, stall_timeout: float) -> None:
        cycle, reader = self._cycle, self._http.reader
        done = len(cycle.body)
        buffer[:done], cycle.body = cycle.body, bytearray()
        try:
            if cycle.more_body and not cycle.transport.is_closing():
                reader.target = buffer[done:]
                if cycle.waiting_for_100_continue:
                    cycle.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                    cycle.waiting_for_100_continue = False
                cycle.message_event.clear()
                cycle.flow.resume_reading()
                if not await _progress(cycle.message_event, lambda: len(reader.target or b""), stall_timeout):
                    raise stalled(stall_timeout)
        finally:
            if cycle.more_body:  # the parser has lost its place, so nothing more may reach it
                reader.target = None
                cycle.flow.pause_reading()
        if cycle.more_body:
            raise ClientGoneError
        self.has_more = False

    def write_now(self, status: int, headers: Headers, parts: Sequence[Part], size: int) -> bool:
        cycle = self._cycle
        if size > _JOIN_BYTES or cycle.flow.write_paused or cycle.transport.is_closing():
            return False
        cycle.transport.write(b"".join([self._head(status, headers), *parts]))
        self._complete()
        return True

    async def write(self, status: int, headers: Headers, parts: Sequence[Part], stall_timeout: float) -> None:
        cycle = self._cycle
        pieces: list[Part] = [self._head(status, headers)]
        await self._flush(stall_timeout)
        for piece in slices(parts, _WRITE_BYTES):
            pieces.append(piece)
            if len(piece) > _JOIN_BYTES:
                cycle.transport.writelines(pieces)
                pieces = []
                await self._flush(stall_timeout)
                if len(piece) == _WRITE_BYTES:
                    await asyncio.sleep(0)  # a fast reader would otherwise keep the loop to itself
        cycle.transport.writelines(pieces)
        await self._flush(stall_timeout)

    async def finish(self, stall_timeout: float) -> None:
        self._complete()

    def abort(self) -> None:
        self._cycle.disconnected = True
        self._cycle.transport.abort()

    def _head(self, status: int, headers: Headers) -> bytes:
        """The app puts nothing in a header that it has not checked."""
        cycle = self._cycle
        cycle.response_started, cycle.waiting_for_100_continue = True, False
        if (b"connection", b"close") in headers:
            cycle.keep_alive = False
        elif not cycle.keep_alive:
            headers = [*headers, (b"connection", b"close")]
        return b"%b%b\r\n\r\n" % (STATUS_LINE[status], b"\r\n".join(map(b": ".join, cycle.default_headers + headers)))

    def _complete(self) -> None:
        cycle = self._cycle
        cycle.response_complete = True
        if not cycle.keep_alive:
            cycle.transport.close()
        cycle.on_response()

    async def _flush(self, stall_timeout: float) -> None:
        cycle = self._cycle
        is_stuck = cycle.flow.write_paused and not await _progress(
            cycle.flow._is_writable_event, self._unsent, stall_timeout
        )
        if is_stuck or cycle.transport.is_closing():
            raise ClientGoneError

    def _unsent(self) -> int:
        """With what the kernel holds, which is megabytes: a slow reader's progress shows there first."""
        transport, queued = self._cycle.transport, bytearray(4)
        with suppress(OSError, ValueError, AttributeError):
            fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, queued)
        return transport.get_write_buffer_size() + int.from_bytes(queued, sys.byteorder)


async def _progress(done: asyncio.Event, remaining: Callable[[], int], stall_timeout: float) -> bool:
    """Wait for `done`. False once `remaining()` has stood still for the timeout."""
    checks, last, still = 4, remaining(), 0
    while still < checks:
        with suppress(TimeoutError):
            async with asyncio.timeout(stall_timeout / checks):
                return await done.wait()
        now = remaining()
        last, still = now, still + 1 if now == last else 0
    return False
