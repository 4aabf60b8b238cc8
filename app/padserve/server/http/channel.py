"""How a request's bytes come in and its reply's go out, over plain ASGI. protocol.py has a faster way."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from starlette.types import Message, Receive, Send

from padserve.errors import MalformedBody
from padserve.formats.payloads import Part, slices
from padserve.service.metrics import CLIENT_GONE

SCOPE_KEY = "padserve.channel"
Headers = list[tuple[bytes, bytes]]

_DISCARD_BYTES, _DISCARD_SECONDS, _DISCARD_PAUSE_SECONDS = 1 << 30, 30.0, 2.0
_WRITE_BYTES = 1 << 18


class ClientGoneError(Exception):
    """The client hung up, or stopped reading."""


class Channel:
    has_more = True
    """Whether some of the body may be still to come."""
    is_gone = has_begun_reply = False
    is_handling = False
    """While this is set, the request's task is cancelled if the client leaves."""
    task: "asyncio.Task[Any] | None" = None

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.task = asyncio.current_task()
        self._next: asyncio.Future[Message] | None = None
        """A wait for a message outlives a timeout, since under some middleware a cancelled one loses its chunk."""
        self._chunk = memoryview(b"")
        self._is_last_chunk = False
        self._left: int | None = None

    def hang_up(self) -> None:
        self.is_gone = True
        if self.is_handling and self.task is not None:
            self.task.cancel()

    def take_arrived(self) -> Part | None:
        """The whole body, if it is known to be here."""
        return None

    def expect(self, size: int) -> None:
        """Says how long the body is, before the first `fill`."""
        self._left = size

    async def fill(self, buffer: memoryview, seconds: float) -> int:
        """Read until the buffer is full, the body ends or the time is up. Returns the count of bytes."""
        done, deadline = 0, time.monotonic() + seconds
        while self.has_more and (done < len(buffer) or self._left == 0):
            if not self._chunk and not await self._await_chunk(deadline - time.monotonic()):
                break
            count = min(len(self._chunk), len(buffer) - done)
            buffer[done : done + count], self._chunk = self._chunk[:count], self._chunk[count:]
            done += count
            if self._left is not None:
                self._left -= count
                if self._chunk and not self._left:
                    raise MalformedBody("the body is longer than Content-Length says")
            if self._is_last_chunk and not self._chunk:
                self.has_more = False
                self._next = asyncio.ensure_future(self._receive())
                self._next.add_done_callback(self._hear_of_disconnect)
        return done

    def write_now(self, status: int, headers: Headers, parts: Sequence[Part], size: int) -> bool:
        """Send the whole reply, if that is known to need no waiting."""
        return False

    async def write(self, status: int, headers: Headers, parts: Sequence[Part], stall_timeout: float) -> None:
        """In slices, each sent once the last has gone, so that the server holds little more than we know of."""
        await self.begin_stream(status, headers, stall_timeout)
        for piece in slices(parts, _WRITE_BYTES):
            await self.write_more(bytes(piece), stall_timeout)

    async def begin_stream(self, status: int, headers: Headers, stall_timeout: float) -> None:
        """In place of `write`, for a body that follows in pieces. The headers need not say its length."""
        self.has_begun_reply = True
        await self._emit({"type": "http.response.start", "status": status, "headers": headers}, stall_timeout)

    async def write_more(self, piece: bytes, stall_timeout: float) -> None:
        await self._emit({"type": "http.response.body", "body": piece, "more_body": True}, stall_timeout)

    async def finish(self, stall_timeout: float) -> None:
        await self._emit({"type": "http.response.body"}, stall_timeout)

    async def discard(self) -> None:
        """Read a refused upload. A socket closed with bytes unread is reset, and the refusal lost with it."""
        scratch, left, deadline = memoryview(bytearray(1 << 16)), _DISCARD_BYTES, time.monotonic() + _DISCARD_SECONDS
        with suppress(ClientGoneError, MalformedBody):
            while self.has_more and left > 0 and time.monotonic() < deadline:
                if not (count := await self.fill(scratch, _DISCARD_PAUSE_SECONDS)):
                    return
                left -= count

    async def abort(self) -> None:
        """ASGI servers close a connection whose reply is unfinished. Middleware takes no reply at all for a fault."""
        if not self.has_begun_reply:
            with suppress(ClientGoneError):
                await self.write(CLIENT_GONE, [(b"content-length", b"0")], [], _DISCARD_PAUSE_SECONDS)
                await self.finish(_DISCARD_PAUSE_SECONDS)

    def close(self) -> None:
        if self._next is not None:
            self._next.cancel()

    async def _await_chunk(self, seconds: float) -> bool:
        self._next = self._next or asyncio.ensure_future(self._receive())
        if not (await asyncio.wait([self._next], timeout=max(seconds, 0)))[0]:
            return False
        message, self._next = self._next.result(), None
        if message["type"] != "http.request":
            raise ClientGoneError
        self._chunk, self._is_last_chunk = memoryview(message.get("body", b"")), not message.get("more_body", False)
        return True

    def _hear_of_disconnect(self, received: asyncio.Future[Message]) -> None:
        if not received.cancelled() and not received.exception() and received.result()["type"] == "http.disconnect":
            self.hang_up()

    async def _emit(self, message: Message, stall_timeout: float) -> None:
        try:
            async with asyncio.timeout(stall_timeout):
                await self._send(message)
        except (TimeoutError, OSError):
            raise ClientGoneError from None
