"""The headers that every reply has, and replies that are sent as they come."""

from collections.abc import AsyncIterable

from padserve.server.http.channel import Headers
from padserve.server.http.cors import cors_headers
from padserve.server.http.exchange import Exchange, Reply
from padserve.server.http.upload import has_unread_body


def reply_headers(exchange: Exchange, own: Headers, size: int | None, closes: bool) -> Headers:
    headers = [*own, (b"x-request-id", exchange.request_id)]
    if size is not None:
        headers.append((b"content-length", b"%d" % size))
    if exchange.stage_seconds:
        headers.append((b"server-timing", server_timing(exchange.stage_seconds)))
    if exchange.service.settings.cors_origin:
        headers += cors_headers(exchange)
    if closes:
        headers.append((b"connection", b"close"))
    return headers


def server_timing(stage_seconds: tuple[float, float, float]) -> bytes:
    decode, queue, kernel = stage_seconds
    return b"decode;dur=%.3f, queue;dur=%.3f, kernel;dur=%.3f" % (1e3 * decode, 1e3 * queue, 1e3 * kernel)


async def stream_reply(
    exchange: Exchange, status: int, own: Headers, size: int | None, pieces: AsyncIterable[bytes]
) -> Reply:
    """Sends a reply piece by piece, all but its end. `size` is its length, or None where that is not known."""
    channel, service, sent = exchange.channel, exchange.service, 0
    closes = service.is_draining or has_unread_body(exchange)
    await channel.begin_stream(status, reply_headers(exchange, own, size, closes), service.settings.stall_timeout)
    async for piece in pieces:
        await channel.write_more(piece, service.settings.stall_timeout)
        sent += len(piece)
    return Reply([], [], status, sent)
