"""Takes an HTTP request to its endpoint under a ticket of the service, and sends the reply."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from starlette.types import Scope

from padserve.errors import Overloaded, Timeout
from padserve.repository.served import Repository
from padserve.server.http.channel import Channel, ClientGoneError
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply, refusal
from padserve.server.http.replying import reply_headers
from padserve.server.http.upload import has_unread_body, read_body
from padserve.service.metrics import CLIENT_GONE
from padserve.service.ticket import NO_BODY, forget_frames


def dispatch(repository: Repository, endpoint: Endpoint, scope: Scope, channel: Channel) -> Coroutine[Any, Any, None]:
    exchange = Exchange(repository, scope, channel, dict(scope["headers"]))
    return respond(exchange, endpoint.path, partial(_admit_and_handle, endpoint, exchange))


async def respond(exchange: Exchange, route: str, handle: Callable[[], Awaitable[Reply]]) -> None:
    """Sends the reply that `handle` gives, or the refusal that it raises, and closes the exchange."""
    service, scope, channel = exchange.service, exchange.scope, exchange.channel
    status, size = CLIENT_GONE, 0
    try:
        reply = await _reply_or_refusal(exchange, handle)
        if reply.streamed_bytes is not None:
            size = reply.streamed_bytes
            await channel.finish(service.settings.stall_timeout)
        elif channel.has_begun_reply:  # A stream broke off, which the client learns by the connection's end.
            await channel.abort()
        else:
            parts, size = reply.parts, sum(map(len, reply.parts))
            is_unread = has_unread_body(exchange)
            headers = reply_headers(exchange, reply.headers, size, closes=is_unread or service.is_draining)
            if scope["method"] == "HEAD":
                parts = []
            if is_unread or not channel.write_now(reply.status, headers, parts, size):
                exchange.keep_only(size)
                await channel.write(reply.status, headers, parts, service.settings.stall_timeout)
                if is_unread and not isinstance(exchange.error, Timeout):
                    await channel.discard()
                await channel.finish(service.settings.stall_timeout)
        status = reply.status
    except ClientGoneError:
        await channel.abort()
    finally:
        channel.close()
        exchange.close(route, status, size, scope["method"], scope["path"])


async def _admit_and_handle(endpoint: Endpoint, exchange: Exchange) -> Reply:
    if exchange.service.has_key and not endpoint.is_open:
        exchange.service.check_key(exchange.headers.get(b"authorization", b""))
    if name := exchange.scope.get("path_params", {}).get("name"):
        exchange.model = exchange.repository.get(name)
        if exchange.model:
            exchange.model.admit(exchange, endpoint.is_inference)
    if endpoint.method == "POST":
        exchange.admit_work()
        if exchange.model or not endpoint.may_pass:
            await read_body(exchange)
    return await endpoint.handle(exchange)


async def _reply_or_refusal(exchange: Exchange, handle: Callable[[], Awaitable[Reply]]) -> Reply:
    channel = exchange.channel
    try:
        if channel.is_gone:
            raise ClientGoneError
        channel.is_handling = True
        return await handle()
    except ClientGoneError:
        raise
    except asyncio.CancelledError as cancelled:
        task = asyncio.current_task()
        if not (channel.is_gone or exchange.service.is_draining) or task is None or task.uncancel():
            raise
        forget_frames(cancelled)
        if channel.is_gone:
            raise ClientGoneError from None
        return refusal(exchange.refuse(Overloaded("the server is stopping, and this request did not finish in time")))
    except Exception as caught:
        return refusal(exchange.refuse(caught))
    finally:
        channel.is_handling = False
        exchange.body = NO_BODY
