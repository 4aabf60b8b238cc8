"""The channel of protocol.py: bodies go from the socket straight into the app's buffers, and replies straight out."""

import asyncio
import fcntl
import sys
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import responses

from starlette.types import Scope

from padserve.formats.payloads import Part, slices
from padserve.server.http.channel import Channel, ClientGoneError, Headers
from padserve.server.http.connection import RequestHead, Socket

STATUS_LINES = {code: f"HTTP/1.1 {code} {responses.get(code, '')}\r\n".encode() for code in range(100, 1000)}
_JOIN_BYTES = 1 << 15
"""Up to here a copy is cheaper than a second write."""
_WRITE_BYTES = 2 << 20
"""Replies go out in slices of this size, because TLS copies all that it is handed."""
_CLOSE = (b"connection", b"close")


class DirectChannel(Channel):
    _left = None
    _is_chunked = _has_sent_continue = False

    def __init__(self, socket: Socket, head: RequestHead, body: bytes, is_arriving: bool) -> None:
        self._socket, self.head = socket, head
        self.is_arriving, self.is_finished = is_arriving, False
        self.body = body
        """What the parser has given of it, and the app has not taken."""

    def make_scope(self) -> Scope:
        return {**self.head.route.scope, "headers": self.head.headers}

    def expects_a_body_within(self, nbytes: int) -> bool:
        """Whether the client has said that it is that short, and is sending it without being asked."""
        headers = self.head.by_name
        return b"expect" not in headers and int(headers.get(b"content-length", nbytes + 1)) <= nbytes

    def take_arrived(self) -> Part | None:
        if self.is_arriving:
            return None
        body, self.body, self.has_more = self.body, b"", False
        return body

    async def fill(self, buffer: memoryview, seconds: float) -> int:
        transport, done = self._socket.transport, self._take_parsed(buffer)
        if self.is_arriving and not (self._has_sent_continue or self.has_begun_reply or transport.is_closing()):
            self._has_sent_continue = True
            if self.head.by_name.get(b"expect", b"").lower() == b"100-continue":
                transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        deadline = asyncio.get_running_loop().time() + seconds
        while done < len(buffer) and self.is_arriving:
            if transport.is_closing():
                raise ClientGoneError
            if self._left is None:
                is_in_time = await self._await_socket(deadline)
                done += self._take_parsed(buffer[done:])
            else:
                count, is_in_time = await self._read_past_parser(buffer[done : done + self._left], deadline)
                done += count
            if not is_in_time:
                break
        self.has_more = self.is_arriving or bool(self.body)
        return done

    def _take_parsed(self, buffer: memoryview) -> int:
        count = min(len(self.body), len(buffer))
        buffer[:count] = memoryview(self.body)[:count]
        self.body = self.body[count:]
        if self._left is not None:
            self._left -= count
        return count

    async def _read_past_parser(self, buffer: memoryview, deadline: float) -> tuple[int, bool]:
        assert self._left is not None
        socket = self._socket
        socket.target, socket.target_ends_body = buffer, len(buffer) == self._left
        try:
            is_in_time = await self._await_socket(deadline)
            count = len(buffer) - len(socket.target or b"")
        finally:
            socket.target = None
            if self.is_arriving:  # The parser has lost its place, so nothing more may reach it.
                socket.pause_reading()
        if self.is_arriving and socket.transport.is_closing():
            raise ClientGoneError
        self._left -= count
        return count, is_in_time

    async def _await_socket(self, deadline: float) -> bool:
        socket = self._socket
        socket.reader = asyncio.get_running_loop().create_future()
        socket.resume_reading()
        try:
            async with asyncio.timeout_at(deadline):
                await socket.reader
        except TimeoutError:
            return False
        finally:
            socket.reader = None
        return True

    def close(self) -> None:
        self.task = None

    def write_now(self, status: int, headers: Headers, parts: Sequence[Part], size: int) -> bool:
        socket = self._socket
        if size > _JOIN_BYTES or not socket.is_writable.is_set() or socket.transport.is_closing():
            return False
        socket.transport.write(b"".join([self._reply_head(status, headers), *parts]))
        self._complete()
        return True

    async def write(self, status: int, headers: Headers, parts: Sequence[Part], stall_timeout: float) -> None:
        transport = self._socket.transport
        pieces: list[Part] = [self._reply_head(status, headers)]
        await self._flush(stall_timeout)
        for piece in slices(parts, _WRITE_BYTES):
            pieces.append(piece)
            if len(piece) > _JOIN_BYTES:
                transport.writelines(pieces)
                pieces = []
                await self._flush(stall_timeout)
                if len(piece) == _WRITE_BYTES:
                    await asyncio.sleep(0)  # A fast reader would otherwise keep the loop to itself.
        transport.writelines(pieces)
        await self._flush(stall_timeout)

    async def begin_stream(self, status: int, headers: Headers, stall_timeout: float) -> None:
        self.has_begun_reply = True
        if b"content-length" not in dict(headers):
            # An older client reads until the connection ends.
            self._is_chunked = self.head.route.scope["http_version"] != "1.0"
            headers = [*headers, (b"transfer-encoding", b"chunked") if self._is_chunked else _CLOSE]
        await self._flush(stall_timeout)
        self._socket.transport.write(self._reply_head(status, headers))

    async def write_more(self, piece: bytes, stall_timeout: float) -> None:
        transport = self._socket.transport
        if piece and not transport.is_closing():
            transport.writelines([b"%x\r\n" % len(piece), piece, b"\r\n"] if self._is_chunked else [piece])
        await self._flush(stall_timeout)

    async def finish(self, stall_timeout: float) -> None:
        if self._is_chunked:
            self._socket.transport.write(b"0\r\n\r\n")
        self._complete()

    async def abort(self) -> None:
        self._socket.transport.abort()

    def _reply_head(self, status: int, headers: Headers) -> bytes:
        """The headers are not checked for line breaks here, since the app puts no unchecked text in them."""
        self.has_begun_reply = True
        if _CLOSE in headers:
            self._socket.keeps_alive = False
        elif not self._socket.keeps_alive:
            headers = [*headers, _CLOSE]
        lines = b"\r\n".join(map(b": ".join, self._socket.default_headers + headers))
        return b"%b%b\r\n\r\n" % (STATUS_LINES[status], lines)

    def _complete(self) -> None:
        self.is_finished = True
        self._socket.end_request()

    async def _flush(self, stall_timeout: float) -> None:
        is_writable = self._socket.is_writable
        is_stuck = not is_writable.is_set() and not await _progress(is_writable, self._unsent, stall_timeout)
        if is_stuck or self._socket.transport.is_closing():
            raise ClientGoneError

    def _unsent(self) -> int:
        """Counts what the kernel holds too, which is megabytes, because a slow reader's progress shows there first."""
        transport, queued = self._socket.transport, bytearray(4)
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
