"""Passes an HTTP request on to the server behind padserve, and its reply back as that arrives."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from padserve.errors import PadError, UpstreamFailed
from padserve.formats.codecs.json import JSON
from padserve.formats.open_inference import HEADER_LENGTH, InferRequest
from padserve.gateway.upstreams.base import REPLY, BusyError, says_not_ready
from padserve.gateway.upstreams.headers import end_to_end, for_http, passed_headers
from padserve.gateway.upstreams.passing import Attempt, Destination, changed_by_file, no_progress
from padserve.server.http.channel import ClientGoneError, Headers
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.replying import stream_reply
from padserve.server.http.upload import declared_length, read_body, read_pieces
from padserve.service.model import Model
from padserve.service.ticket import Ticket

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from padserve.gateway.upstreams.rest import RestUpstream

_PIECE_BYTES = 1 << 18
_COPIES_OF_A_PIECE = 4
"""A piece that is being sent has a copy, and the next ones wait in the buffers of the connection that they come on."""
_IDLE_BYTES = 1 << 16
"""What a request holds while no piece is on its way: two connections, and what may gather in their buffers."""
_SEQUENCE_ID = re.compile(rb'"sequence_id"\s*:\s*(-?[0-9]{1,20}|"(?:[^"\\]|\\.){0,1024}")')


async def pass_through(exchange: Exchange, to: Destination, route: str, sequence_id: object = None) -> Reply:
    """`route` follows the model's own path, or is the whole path if there is no model. The body may be unread."""
    path = f"/v2/models/{quote(to.model, safe='')}" if to.model else ""
    path += f"/versions/{quote(to.version, safe='')}" if to.version else ""
    query = quote(exchange.scope["query_string"], safe="%&=+,:/")
    is_post = exchange.scope["method"] == "POST"
    if is_post:
        exchange.claim.count_in(exchange.repository.share_of(to.model))
    if is_post and len(to.replicas) > 1:  # The body decides which replica gets it, and may have to go to a second.
        if not exchange.has_body:
            await read_body(exchange)
        sequence_id = sequence_id or await exchange.copy(len(exchange.body), partial(_find_sequence_id, exchange))
    is_inference = is_post and bool(to.model)
    request = _Request(exchange, f"{path}{route}?{query}" if query else path + route, is_inference, to.timeout)
    if is_post:
        await request.prepare_body()
    return await to.pass_on(request.send, is_inference, sequence_id)


async def check_unchanged(exchange: Exchange, model: Model) -> None:
    """Refuses a request that would pass through to a model whose file would have changed it."""
    body = exchange.body
    document = await exchange.decode(partial(JSON.decode, body), JSON.decoding_bytes(len(body)))
    if isinstance(document, dict) and "inputs" not in document:  # Triton's `generate` has a key for each input.
        shapes: Any = {name: [1, *_lengths_of(value)] for name, value in document.items()}
    else:
        shapes = InferRequest.parse(document).shapes
    if model.changes(shapes):
        raise changed_by_file(model.name)


def _lengths_of(value: object) -> list[int]:
    """The shape of one row of JSON values, which may or may not stand in a list of its own."""
    lengths = []
    while isinstance(value, list):
        lengths.append(len(value))
        value = value[0] if value else None
    return lengths[1:] if lengths[1:] and lengths[0] == 1 else lengths or [1]


def _find_sequence_id(exchange: Exchange) -> object:
    """Searches the JSON without parsing it. The pattern cannot match in a string, where each quote has a backslash."""
    with suppress(ValueError):
        text = exchange.body[: int(exchange.headers.get(HEADER_LENGTH, len(exchange.body)))]
        if found := _SEQUENCE_ID.search(text):
            return json.loads(bytes(found[1]))
    return None


def _as_text(headers: Any) -> list[tuple[str, str]]:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in headers]


class _Request:
    def __init__(self, exchange: Exchange, target: str, is_inference: bool, timeout: float) -> None:
        self._exchange, self._target, self._is_inference, self._timeout = exchange, target, is_inference, timeout
        self._headers = for_http(passed_headers(_as_text(exchange.scope["headers"])))
        if exchange.has_body:  # It has been expanded.
            self._headers = [pair for pair in self._headers if pair[0] != "content-encoding"]
        self._size: int | None = None
        self._upload_bytes = 0
        self._whole: bytes | None = None
        """The whole body, if it fits in one piece."""
        self._upload_fault: Exception | None = None

    async def prepare_body(self) -> None:
        exchange = self._exchange
        self._size = size = len(exchange.body) if exchange.has_body else declared_length(exchange)
        piece_bytes = _PIECE_BYTES if size is None else min(size, _PIECE_BYTES)
        self._upload_bytes = _COPIES_OF_A_PIECE * piece_bytes
        await exchange.hold(_IDLE_BYTES + self._upload_bytes)
        exchange.unreserve()
        if size is not None:
            self._headers.append(("content-length", str(size)))
        if size == piece_bytes and exchange.has_body:
            self._whole = bytes(exchange.body)
        elif size == piece_bytes:
            self._whole = b"".join([piece async for piece in read_pieces(exchange, size, _PIECE_BYTES)])

    async def send(self, attempt: Attempt) -> Reply:
        upstream = cast("RestUpstream", attempt.replica.upstream)
        method, body = "GET", None
        if self._exchange.scope["method"] == "POST":
            method, body = "POST", self._upload() if self._whole is None else self._whole
        options = {"data": body, "headers": self._headers, "auto_decompress": False}
        try:
            async with (
                asyncio.timeout(attempt.timeout) as self._deadline,
                upstream.sessions.request_verbatim(method, upstream.url + self._target, **options) as response,
            ):
                self._wait_for_upstream()
                return await self._send_back(response, attempt)
        except TimeoutError:
            error: PadError = no_progress(self._timeout)
        except PadError as caught:
            if self._upload_fault:  # The client library reports it as a broken connection.
                raise self._upload_fault from None
            error = caught.fresh()
        # Once a reply has begun, no other replica may be asked.
        raise UpstreamFailed(error.message) if self._exchange.channel.has_begun_reply else error.fresh()

    def _wait_for_upstream(self) -> None:
        self._move_deadline(asyncio.get_running_loop().time() + self._timeout)

    def _wait_for_client(self) -> None:
        """Stops the upstream's clock, since waiting for the client has a timeout of its own."""
        self._move_deadline(None)

    def _move_deadline(self, when: float | None) -> None:
        with suppress(RuntimeError):  # It has just expired.
            self._deadline.reschedule(when)

    async def _upload(self) -> AsyncIterator[bytes | memoryview]:
        exchange = self._exchange
        if exchange.has_body:
            for start in range(0, len(exchange.body), _PIECE_BYTES):
                yield exchange.body[start : start + _PIECE_BYTES]
                self._wait_for_upstream()
            return
        try:
            self._wait_for_client()
            async for piece in read_pieces(exchange, self._size, _PIECE_BYTES):
                self._wait_for_upstream()
                yield piece
                self._wait_for_client()
            self._wait_for_upstream()
        except (PadError, ClientGoneError) as error:
            self._upload_fault = error
            raise

    async def _send_back(self, response: "ClientResponse", attempt: Attempt) -> Reply:
        exchange, status, size = self._exchange, response.status, response.content_length
        if self._is_inference and status >= 500:
            attempt.replica.note_failure()
        elif self._is_inference and status < 400:
            attempt.replica.note_success()
        if attempt.has_fallback and status in (404, 503):
            raise BusyError("another replica may take it")
        if status == 200 and exchange.scope["method"] == "POST" and not exchange.channel.has_more:
            self._whole = None
            exchange.keep_only(exchange.held - self._upload_bytes)
        headers = _reply_headers(response)
        if (size is None or size > _PIECE_BYTES) and exchange.scope["method"] != "HEAD":
            async with aclosing(self._download(response)) as pieces:
                return await stream_reply(exchange, status, headers, size, pieces)
        exchange.claim.may_overdraw = True  # The request has run, and only its reply ends it.
        await exchange.hold(min(size or 0, _PIECE_BYTES), REPLY)
        body = b"" if size is None or size > _PIECE_BYTES else await response.read()
        # Triton and MLServer say with a 400 that a model is not ready.
        if attempt.has_fallback and status == 400 and (not body or says_not_ready(body.decode("latin-1"))):
            raise BusyError("another replica may take it")
        return Reply([body], headers, status)

    async def _download(self, response: "ClientResponse") -> AsyncGenerator[bytes, None]:
        """A large piece is charged until the client has taken it, and waits while its model has its share."""
        exchange = self._exchange
        async for piece in response.content.iter_any():
            self._wait_for_client()
            with Ticket(exchange.service, exchange.request_id) as ticket:
                if (nbytes := _COPIES_OF_A_PIECE * min(len(piece), _PIECE_BYTES)) > _IDLE_BYTES // 2:
                    ticket.claim.count_in(exchange.claim.share or exchange.repository.share_of(""))
                    await ticket.reserve(nbytes, REPLY)
                yield piece
            self._wait_for_upstream()


def _reply_headers(response: "ClientResponse") -> Headers:
    return [
        (name.encode("latin-1"), value.encode("latin-1"))
        for name, value in end_to_end(_as_text(response.raw_headers))
        if name not in ("date", "x-request-id") and not name.startswith("access-control-")
    ]
