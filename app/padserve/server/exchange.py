"""One request, from its admission to its reply."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from starlette.types import Scope

from padserve.errors import MalformedBody, TooLarge
from padserve.formats.codec import Codec
from padserve.formats.compression import expand_into, expanded_size, read_encoding
from padserve.formats.json_codec import JSON
from padserve.formats.media import negotiate
from padserve.formats.payloads import Part
from padserve.server.budget import Claim
from padserve.server.channel import Channel, Headers
from padserve.server.service import Service

_T = TypeVar("_T")
LIGHT_BYTES = 1 << 15
"""Decoding or encoding this much does not hold up the event loop."""
_NO_BODY = memoryview(b"")
_UNSIZED_START = 1 << 17


class Reply(NamedTuple):
    parts: Sequence[Part]
    headers: Headers
    status: int = 200


def json_reply(document: Any) -> Reply:
    return Reply([JSON.encode(document)], [(b"content-type", JSON.media_type)])


class Exchange:
    __slots__ = ("body", "channel", "claim", "decode_start", "headers", "queued", "received", "scope", "service")

    def __init__(self, service: Service, scope: Scope, channel: Channel) -> None:
        self.service, self.scope, self.channel = service, scope, channel
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.claim = Claim(service.budget)
        self.body = _NO_BODY
        self.received = 0
        self.queued = 0.0
        """Seconds spent waiting for memory or a worker."""
        self.decode_start = 0.0
        """When the body was complete, on a clock that stands still while the request is queued."""

    @property
    def codecs(self) -> tuple[Codec, Codec, bytes]:
        return negotiate(self.headers.get(b"content-type", b""), self.headers.get(b"accept", b""))

    def leaves_body_unread(self) -> bool:
        """For a request that was answered without its body. One that has wholly arrived is dropped here."""
        if self.channel.take_arrived() is not None:
            return False
        return self.headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in self.headers

    def reply(self, document: Any) -> Reply:
        _, codec, media_type = self.codecs
        return Reply([codec.encode(document)], [(b"content-type", media_type)])

    def drop_body(self) -> None:
        self.body = _NO_BODY

    async def reserve(self, size: int, in_use: int) -> None:
        start = time.perf_counter()
        try:
            await self.claim.resize(size, in_use)
        finally:
            self.queued += time.perf_counter() - start

    async def compute(self, nbytes: int, work: Callable[[], _T]) -> _T:
        """Work in proportion to `nbytes`: here if that is little, else on a worker."""
        return work() if nbytes <= LIGHT_BYTES else await self.service.pool.offload(work)

    async def decode(self, read: Callable[[], _T], extra_bytes: int = 0) -> _T:
        """Make sense of the body, with `read` taking up to `extra_bytes` of memory for it."""
        size = len(self.body)
        if size + extra_bytes > self.claim.size:
            await self.reserve(size + extra_bytes, size)
        return await self.compute(size, read)

    async def parse(self, validate: Callable[[Any], _T]) -> _T:
        """Decode a msgpack or JSON body, and hand its document to `validate`."""
        codec = self.codecs[0]
        decoded_base64 = len(self.body) * 3 // 4 if codec is JSON else 0
        return await self.decode(lambda: validate(codec.decode(self.body)), decoded_base64)

    async def read_body(self) -> None:
        """Wait for admission, then read and expand the body."""
        headers, service = self.headers, self.service
        encoding = read_encoding(headers[b"content-encoding"]) if b"content-encoding" in headers else None
        length = headers.get(b"content-length")
        if length is None or b"transfer-encoding" in headers:
            await self._read_unsized()
        else:
            if not length.isdigit() or len(length) > 30:
                raise MalformedBody("Content-Length is not a number")
            size = int(length)
            self._check_size(size)
            if not self.claim.try_resize(first := service.budget.first_claim(size)):
                await self.reserve(first, 0)
            if (arrived := self.channel.take_arrived()) is not None:
                self.body = memoryview(arrived)
            else:
                self.body = service.buffers.take(size)
                await self.channel.read_into(self.body, service.settings.stall_timeout)
        self.received, self.decode_start = len(self.body), time.perf_counter() - self.queued
        if encoding:
            await self._expand(encoding)

    def _check_size(self, size: int) -> None:
        if size > (limit := self.service.settings.max_body_bytes):
            raise TooLarge(f"the body has {size} bytes or more, past the limit of {limit}")

    async def _read_unsized(self) -> None:
        """A chunked body that proves not to be small claims a good share at once: many that each held a little
        could leave none of them room to finish."""
        settings, body = self.service.settings, bytearray()
        most = min(2 * settings.max_body_bytes, settings.max_inflight_bytes)
        await self.reserve(min(_UNSIZED_START, most // 8), 0)
        while self.channel.has_more:
            body += await self.channel.read_chunk(settings.stall_timeout)
            self._check_size(len(body))
            if len(body) > self.claim.size:
                await self.reserve(
                    max(len(body), min(max(2 * len(body), settings.max_inflight_bytes // 4), most)), len(body)
                )
            if len(body) > _UNSIZED_START:
                self.service.buffers.make_room(len(body))
        self.body = memoryview(body)

    async def _expand(self, encoding: str) -> None:
        """Twice: first only to count, so that a bomb takes no memory and the rest claim just what they need."""
        service, packed = self.service, self.body
        size = await service.pool.offload(partial(expanded_size, packed, encoding, service.settings.max_body_bytes))
        await self.reserve(max(len(packed) + size, service.budget.first_claim(size)), len(packed))
        self.body = service.buffers.take(size)
        await self.compute(max(size, len(packed)), partial(expand_into, packed, encoding, self.body))
