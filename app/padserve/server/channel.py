"""How a request's bytes come in and its reply's go out, over plain ASGI. protocol.py has a faster way."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from starlette.types import Message, Receive, Send

from padserve.errors import MalformedBody, Timeout
from padserve.formats.payloads import Part, slices

SCOPE_KEY = "padserve.channel"
Headers = list[tuple[bytes, bytes]]

_DISCARD_BYTES, _DISCARD_SECONDS, _DISCARD_PAUSE_SECONDS = 1 << 30, 30.0, 2.0
_WRITE_BYTES = 1 << 18


class ClientGoneError(Exception):
    """The client hung up, or stopped reading."""


def stalled(seconds: float) -> Timeout:
    return Timeout(f"the upload made no progress for {seconds:g} s")


class Channel:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.has_more = True
        """Whether some of the body may be still to come."""

    def take_arrived(self) -> Part | None:
        """The whole body, if it is known to be here."""
        return None

    async def read_chunk(self, stall_timeout: float) -> bytes:
        try:
            async with asyncio.timeout(stall_timeout):
                message = await self._receive()
        except TimeoutError:
            raise stalled(stall_timeout) from None
        if message["type"] != "http.request":
            raise ClientGoneError
        self.has_more = message.get("more_body", False)
        return message.get("body", b"")  # type: ignore[no-any-return]

    async def read_into(self, buffer: memoryview, stall_timeout: float) -> None:
        done = 0
        while self.has_more and done <= len(buffer):
            chunk = await self.read_chunk(stall_timeout)
            buffer[done : done + len(chunk)] = chunk[: len(buffer) - done]
            done += len(chunk)
        if done != len(buffer):
            raise MalformedBody(f"the body is not the {len(buffer)} bytes that Content-Length says")

    def write_now(self, status: int, headers: Headers, parts: Sequence[Part], size: int) -> bool:
        """Send the whole reply, if that is known to need no waiting."""
        return False

    async def write(self, status: int, headers: Headers, parts: Sequence[Part], stall_timeout: float) -> None:
        """In slices, each sent once the last has gone, so that the server holds little more than we know of."""
        await self._emit({"type": "http.response.start", "status": status, "headers": headers}, stall_timeout)
        for piece in slices(parts, _WRITE_BYTES):
            await self._emit({"type": "http.response.body", "body": bytes(piece), "more_body": True}, stall_timeout)

    async def finish(self, stall_timeout: float) -> None:
        await self._emit({"type": "http.response.body"}, stall_timeout)

    async def discard(self) -> None:
        """Read a refused upload. A socket closed with bytes unread is reset, and the refusal lost with it."""
        with suppress(TimeoutError, Timeout, ClientGoneError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                left = _DISCARD_BYTES
                while self.has_more and left > 0:
                    left -= len(await self.read_chunk(_DISCARD_PAUSE_SECONDS))

    def abort(self) -> None:
        """ASGI has no way to say so; its servers close a connection whose reply is left unfinished."""

    async def _emit(self, message: Message, stall_timeout: float) -> None:
        try:
            async with asyncio.timeout(stall_timeout):
                await self._send(message)
        except (TimeoutError, OSError):
            raise ClientGoneError from None
