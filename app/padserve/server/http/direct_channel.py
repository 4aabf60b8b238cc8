"""The channel of protocol.py: bodies go from the socket straight into the app's buffers, and replies straight out."""

import asyncio
import fcntl
import sys
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

from padserve.formats.payloads import Part, slices
from padserve.server.http.channel import Channel, ClientGoneError, Headers

_JOIN_BYTES = 1 << 15
"""Up to here a copy is cheaper than a second write."""
_WRITE_BYTES = 2 << 20
"""Replies go out in slices of this size, because TLS copies all that it is handed."""


@dataclass(slots=True)
class Inlet:
    """Where a connection's next bytes go, in place of the parser."""

    target: memoryview | None = None
    """What is still to fill of a body's buffer."""
    ends_body: bool = False


class DirectChannel(Channel):
    _left = None
    _is_chunked = False

    def __init__(self, inlet: Inlet, cycle: RequestResponseCycle) -> None:
        self._inlet, self._cycle = inlet, cycle

    def take_arrived(self) -> Part | None:
        cycle = self._cycle
        if cycle.more_body:
            return None
        body, cycle.body, self.has_more = cycle.body, bytearray(), False
        return body

    async def fill(self, buffer: memoryview, seconds: float) -> int:
        cycle, done = self._cycle, self._take_parsed(buffer)
        if cycle.waiting_for_100_continue and cycle.more_body and not cycle.transport.is_closing():
            cycle.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            cycle.waiting_for_100_continue = False
        deadline = asyncio.get_running_loop().time() + seconds
        while done < len(buffer) and cycle.more_body:
            if cycle.transport.is_closing():
                raise ClientGoneError
            if self._left is None:
                is_in_time = await self._await_socket(deadline)
                done += self._take_parsed(buffer[done:])
            else:
                count, is_in_time = await self._read_past_parser(buffer[done : done + self._left], deadline)
                done += count
            if not is_in_time:
                break
        self.has_more = cycle.more_body or bool(cycle.body)
        return done

    def _take_parsed(self, buffer: memoryview) -> int:
        body = self._cycle.body
        count = min(len(body), len(buffer))
        buffer[:count] = memoryview(body)[:count]
        del body[:count]
        if self._left is not None:
            self._left -= count
        return count

    async def _read_past_parser(self, buffer: memoryview, deadline: float) -> tuple[int, bool]:
        assert self._left is not None
        inlet = self._inlet
        inlet.target, inlet.ends_body = buffer, len(buffer) == self._left
        try:
            is_in_time = await self._await_socket(deadline)
            count = len(buffer) - len(inlet.target or b"")
        finally:
            inlet.target = None
            if self._cycle.more_body:  # The parser has lost its place, so nothing more may reach it.
                self._cycle.flow.pause_reading()
        if self._cycle.more_body and self._cycle.transport.is_closing():
            raise ClientGoneError
        self._left -= count
        return count, is_in_time

    async def _await_socket(self, deadline: float) -> bool:
        self._cycle.message_event.clear()
        self._cycle.flow.resume_reading()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                return await self._cycle.message_event.wait()
        return False

    def close(self) -> None:
        """It has no task of its own to end."""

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
                    await asyncio.sleep(0)  # A fast reader would otherwise keep the loop to itself.
        cycle.transport.writelines(pieces)
        await self._flush(stall_timeout)

    async def begin_stream(self, status: int, headers: Headers, stall_timeout: float) -> None:
        cycle, self.has_begun_reply = self._cycle, True
        if b"content-length" not in dict(headers):
            self._is_chunked = cycle.scope["http_version"] != "1.0"  # An older client reads until the connection ends.
            headers = [*headers, (b"transfer-encoding", b"chunked") if self._is_chunked else (b"connection", b"close")]
        await self._flush(stall_timeout)
        cycle.transport.write(self._head(status, headers))

    async def write_more(self, piece: bytes, stall_timeout: float) -> None:
        if piece and not self._cycle.transport.is_closing():
            self._cycle.transport.writelines([b"%x\r\n" % len(piece), piece, b"\r\n"] if self._is_chunked else [piece])
        await self._flush(stall_timeout)

    async def finish(self, stall_timeout: float) -> None:
        if self._is_chunked:
            self._cycle.transport.write(b"0\r\n\r\n")
        self._complete()

    async def abort(self) -> None:
        self._cycle.disconnected = True
        self._cycle.transport.abort()

    def _head(self, status: int, headers: Headers) -> bytes:
        """The headers are not checked for line breaks here, since the app puts no unchecked text in them."""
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
        """Counts what the kernel holds too, which is megabytes, because a slow reader's progress shows there first."""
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
