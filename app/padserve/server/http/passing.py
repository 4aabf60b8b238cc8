"""Passes an HTTP request on to the server behind padserve, and its reply back. Neither is held whole if it is large."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from padserve.errors import PadError, UpstreamTimeout
from padserve.gateway.upstreams.base import UndeliveredError
from padserve.gateway.upstreams.passing import Destination, passing_to
from padserve.server.http.channel import ClientGoneError, Headers
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.replying import stream_reply
from padserve.server.http.upload import declared_length, read_pieces

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from padserve.gateway.upstreams.rest import RestUpstream

_PIECE_BYTES = 1 << 18
_STREAM_BYTES = 4 * _PIECE_BYTES
"""What a body holds at most while it streams, in this process's buffers and its client's."""
_OF_ONE_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect", b"content-length"),
    *(b"proxy-authorization", b"proxy-authenticate", b"proxy-connection", b"http2-settings"),
}
_NOT_SENT_ON = {
    *_OF_ONE_HOP,
    *(b"host", b"authorization", b"cookie"),
    # A proxy in front of the upstream might take these for another route.
    *(b"x-original-url", b"x-rewrite-url", b"x-http-method-override", b"x-http-method", b"x-method-override"),
}
_NOT_SENT_BACK = {*_OF_ONE_HOP, b"date", b"x-request-id"}


async def pass_through(exchange: Exchange, to: Destination, route: str, sequence_id: object = None) -> Reply:
    """`route` follows the model's own path, or is the whole path if there is no model. The body may be unread."""
    path = f"/v2/models/{quote(to.model, safe='')}" if to.model else ""
    path += f"/versions/{quote(to.version, safe='')}" if to.version else ""
    query = quote(exchange.scope["query_string"], safe="%&=+,:/")
    request = _Request(exchange, f"{path}{route}?{query}" if query else path + route, to.timeout)
    await request.prepare()
    *others, last = to.candidates(sequence_id)
    for replica in others:
        with suppress(UndeliveredError), passing_to(replica) as upstream:
            return await request.send(cast("RestUpstream", upstream))
    with passing_to(last) as upstream:
        return await request.send(cast("RestUpstream", upstream))


class _Request:
    def __init__(self, exchange: Exchange, target: str, timeout: float | None) -> None:
        self._exchange, self._target, self._timeout = exchange, target, timeout
        self._headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self._own_headers()]
        self._body: Any = None
        self._upload_fault: Exception | None = None

    def _own_headers(self) -> Headers:
        left_out = _NOT_SENT_ON | {b"content-encoding"} if self._exchange.has_body else _NOT_SENT_ON  # It was expanded.
        return [(name, value) for name, value in self._exchange.scope["headers"] if name not in left_out]

    async def prepare(self) -> None:
        exchange = self._exchange
        if exchange.scope["method"] != "POST":
            return
        exchange.claim.count_in(exchange.repository.passing_share)
        size = len(exchange.body) if exchange.has_body else declared_length(exchange)
        if not exchange.has_body:
            await exchange.hold(_STREAM_BYTES if size is None else min(2 * size, _STREAM_BYTES))
        if size is None or size > _PIECE_BYTES:
            self._body = self._stream(size)
            self._headers += [] if size is None else [("content-length", str(size))]
        elif exchange.has_body:
            self._body = bytes(exchange.body)
        else:
            self._body = b"".join([piece async for piece in read_pieces(exchange, size, _PIECE_BYTES)])

    async def send(self, upstream: "RestUpstream") -> Reply:
        method = "POST" if self._body is not None else "GET"
        options = {"data": self._body, "headers": self._headers, "auto_decompress": False}
        try:
            async with (
                asyncio.timeout(self._timeout) as deadline,
                upstream.sessions.request_verbatim(method, upstream.url + self._target, **options) as response,
            ):
                deadline.reschedule(None)
                return await self._send_back(response)
        except TimeoutError:
            raise UpstreamTimeout(f"the upstream did not reply within {self._timeout:g} s") from None
        except PadError:
            if self._upload_fault:  # The client library reports it as a broken connection.
                raise self._upload_fault from None
            raise

    async def _stream(self, size: int | None) -> AsyncIterator[bytes | memoryview]:
        exchange = self._exchange
        if exchange.has_body:
            for start in range(0, len(exchange.body), _PIECE_BYTES):
                yield exchange.body[start : start + _PIECE_BYTES]
            return
        try:
            async for piece in read_pieces(exchange, size, _PIECE_BYTES):
                yield piece
        except (PadError, ClientGoneError) as error:
            self._upload_fault = error
            raise

    async def _send_back(self, response: "ClientResponse") -> Reply:
        exchange, size = self._exchange, response.content_length
        headers = [(name.lower(), value) for name, value in response.raw_headers]
        headers = [
            pair for pair in headers if pair[0] not in _NOT_SENT_BACK and not pair[0].startswith(b"access-control-")
        ]
        await exchange.hold(_STREAM_BYTES if size is None else min(size, _STREAM_BYTES), "the reply")
        if (size is not None and size <= _PIECE_BYTES) or exchange.scope["method"] == "HEAD":
            return Reply([await response.read()], headers, response.status)
        return await stream_reply(exchange, response.status, headers, size, response.content.iter_any())
