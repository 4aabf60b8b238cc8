"""Reads a request's body within the budget.

A body of known length is read straight into one pooled buffer, for which it claims its whole length. If it proves to
be slow, or has no length, it goes to a spool instead and is charged only for what has arrived.
"""

import time
from collections.abc import AsyncIterator
from contextlib import closing
from functools import partial

from padserve.errors import MalformedBody, Timeout
from padserve.formats.compression import expand_into, expanded_size, read_encoding
from padserve.server.http.channel import Channel
from padserve.server.http.exchange import Exchange
from padserve.service.buffers import Spool

_PACE_SECONDS, _MOST_PACES_LEFT = 0.25, 4
"""An upload is slow if, at the rate of its last quarter of a second, the rest would take more than four such."""
_POLL_SECONDS = 1.0
_LEAST_STEP, _GREATEST_STEP = 1 << 16, 4 << 20
_USUAL_CHUNKED_BYTES = 8 << 20
"""A chunked body that is not tiny is expected to reach this, or twice what has come of it."""


async def read_body(exchange: Exchange) -> None:
    """Wait for admission, then read and expand the body."""
    headers, service, channel = exchange.headers, exchange.service, exchange.channel
    encoding = read_encoding(headers[b"content-encoding"]) if b"content-encoding" in headers else None
    if (size := declared_length(exchange)) is None:
        exchange.take_body(await _read_spooled(exchange, channel, None, []))
    else:
        if not exchange.try_reserve_just(first := service.budget.first_claim(size)):
            await exchange.reserve(first)
        arrived = channel.take_arrived()
        exchange.take_body(await _read_sized(exchange, channel, size) if arrived is None else memoryview(arrived))
    exchange.has_body = True
    if encoding:
        await _expand(exchange, encoding)


def declared_length(exchange: Exchange) -> int | None:
    length = exchange.headers.get(b"content-length")
    if length is None or b"transfer-encoding" in exchange.headers:
        return None
    if not length.isdigit() or len(length) > 30:
        raise MalformedBody("Content-Length is not a number")
    exchange.service.check_body(size := int(length))
    return size


async def read_pieces(exchange: Exchange, size: int | None, piece_bytes: int) -> AsyncIterator[bytes]:
    """In place of `read_body`, for a body that is passed on as it comes. `size` is its declared length."""
    channel, service = exchange.channel, exchange.service
    if (arrived := channel.take_arrived()) is not None:
        exchange.received = len(arrived)
        service.check_body(exchange.received)
        yield bytes(arrived)
        return
    if size is not None:
        channel.expect(size)
    buffer = memoryview(bytearray(piece_bytes if size is None else min(size, piece_bytes)))
    moved_at = time.monotonic()
    while channel.has_more:
        if count := await channel.fill(buffer, _PACE_SECONDS):
            exchange.received += count
            service.check_body(exchange.received)
            yield bytes(buffer[:count])
            moved_at = time.monotonic()
        elif channel.has_more and time.monotonic() > moved_at + service.settings.stall_timeout:
            raise Timeout(f"the upload made no progress for {service.settings.stall_timeout:g} s")
    _check_length(exchange.received, size)


def has_unread_body(exchange: Exchange) -> bool:
    """Whether a request that was answered unread has more body to come. A body that is all here is dropped."""
    if not exchange.channel.has_more or exchange.channel.take_arrived() is not None:
        return False
    return exchange.headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in exchange.headers


async def _read_sized(exchange: Exchange, channel: Channel, size: int) -> memoryview:
    buffer, done = exchange.service.buffers.take(size), 0
    channel.expect(size)
    while channel.has_more:
        count = await channel.fill(buffer[done:], _PACE_SECONDS)
        done += count
        if channel.has_more and count * _MOST_PACES_LEFT <= size - done:
            begun = [buffer[:done]]
            del buffer
            return await _read_spooled(exchange, channel, size, begun)
    _check_length(done, size)
    return buffer


async def _read_spooled(exchange: Exchange, channel: Channel, size: int | None, begun: list[memoryview]) -> memoryview:
    """`begun` holds what has come already. It is a list so that the buffer can be given up once it is copied."""
    service, claim = exchange.service, exchange.claim
    with closing(Spool(service.buffers)) as spool:
        if begun and (count := len(begun[0])):
            spool.extend(count)
            await exchange.compute(count // 8, partial(spool.room.__setitem__, slice(None), begun[0]))
            exchange.held = spool.size = count
        begun.clear()
        moved_at = time.monotonic() - (_PACE_SECONDS if size and not spool.size else 0)
        while channel.has_more:
            if spool.size == spool.capacity:
                waited_from = time.monotonic()
                await _extend(exchange, spool, size)
                claim.charge_as_it_arrives(size or 0)
                moved_at += time.monotonic() - waited_from  # Waiting for room is no stall.
            patience = moved_at + service.settings.stall_timeout - time.monotonic()
            if count := await channel.fill(spool.room, min(_POLL_SECONDS, max(patience, 0))):
                spool.size, moved_at = spool.size + count, time.monotonic()
                claim.note_arrival()
                service.check_body(spool.size)
            elif channel.has_more and patience <= _POLL_SECONDS:
                raise Timeout(f"the upload made no progress for {service.settings.stall_timeout:g} s")
        _check_length(spool.size, size)
        spool.close()
        body = service.buffers.take(spool.size)
        await exchange.compute(spool.size // 8, partial(spool.pour_into, body))
        return body


async def _extend(exchange: Exchange, spool: Spool, size: int | None) -> None:
    budget = exchange.service.budget
    step = min(max(spool.size // 4, _LEAST_STEP), _GREATEST_STEP, max(budget.limit // 16, 1))
    if size is None:
        expected = max(2 * spool.size, min(_USUAL_CHUNKED_BYTES, budget.limit // 8)) if spool.size else step
        expected = min(expected, exchange.service.settings.max_body_bytes, budget.limit // 2)
    else:
        step, expected = max(1, min(step, size - spool.size)), size
    if not exchange.try_reserve_just(step, goal := budget.first_claim(expected)):
        await exchange.reserve(step, goal=goal)
    exchange.held += step
    spool.extend(step)


def _check_length(received: int, declared: int | None) -> None:
    if declared is not None and received != declared:
        raise MalformedBody(f"the body is not the {declared} bytes that Content-Length says")


async def _expand(exchange: Exchange, encoding: str) -> None:
    """Expands it twice, first only to count, so that a bomb takes no memory and others claim just what they need."""
    service, packed = exchange.service, exchange.body
    measure = partial(expanded_size, packed, encoding, service.settings.max_body_bytes)
    size = await exchange.compute(max(len(packed), 1 << 20), measure)  # However small, it may expand to the limit.
    await exchange.reserve(service.budget.first_claim(size) - len(packed))
    exchange.body = await exchange.take_buffer(size)
    await exchange.compute(max(size, len(packed)), partial(expand_into, packed, encoding, exchange.body))
    exchange.drop(len(packed))
