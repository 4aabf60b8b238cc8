"""What protocol.py shows a request of its connection and its head."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from starlette.types import Scope

from padserve.server.http.channel import Headers
from padserve.server.http.endpoint import Endpoint


class Route(NamedTuple):
    """What follows from a request's line."""

    scope: Scope
    """ASGI's, without the headers."""
    endpoint: Endpoint | None
    """For a POST that needs no router."""
    label: str
    """The endpoint's path."""


class RequestHead(NamedTuple):
    """Requests share one, so nothing in it is ever changed."""

    route: Route
    headers: Headers
    by_name: dict[bytes, bytes]
    keeps_alive: bool


class Active(Protocol):
    """The request that a connection is waiting to answer."""

    has_begun_reply: bool

    def hang_up(self) -> None: ...


class Socket(ABC):
    """A connection, as its requests see it."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.active: Active | None = None
        self.keeps_alive = True
        """False once the connection is to end with the next reply."""
        self.target: memoryview | None = None
        """What is still to fill of a body's buffer. While there is one, bytes go there in place of the parser."""
        self.target_ends_body = self.is_read_paused = False
        self.reader: asyncio.Future[None] | None = None
        """What a request that waits for more of its body is woken by."""
        self.is_writable = asyncio.Event()
        self.is_writable.set()

    @property
    @abstractmethod
    def default_headers(self) -> Headers: ...

    @abstractmethod
    def start_task(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]": ...

    @abstractmethod
    def end_request(self) -> None:
        """The reply is complete, and the next request may begin."""

    def start_of_reply(self) -> bytes:
        """The status line of a 200, and the server's own headers."""
        return _start_of_reply(*self.default_headers)

    def write_whole(self, reply: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(reply)
        self.end_request()

    def wake_reader(self) -> None:
        if self.reader and not self.reader.done():
            self.reader.set_result(None)

    def pause_reading(self) -> None:
        if not self.is_read_paused and not self.transport.is_closing():
            self.is_read_paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self.is_read_paused and not self.transport.is_closing():
            self.is_read_paused = False
            self.transport.resume_reading()


Take = Callable[[Socket, bytes], bool]
"""Starts on a whole, small body without a task. False if it needs one, in which case nothing has changed."""


@lru_cache(1)
def _start_of_reply(*headers: tuple[bytes, bytes]) -> bytes:
    return b"HTTP/1.1 200 OK\r\n" + b"".join([b"%b: %b\r\n" % pair for pair in headers])
