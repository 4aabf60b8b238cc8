"""Takes an HTTP request to its endpoint under a ticket of the service, and sends the reply."""

import asyncio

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


async def dispatch(repository: Repository, endpoint: Endpoint, scope: Scope, channel: Channel) -> None:
    exchange, service = Exchange(repository, scope, channel), repository.service
    status, size = CLIENT_GONE, 0
    try:
        reply = await _handle(endpoint, exchange, channel)
        if reply.streamed_bytes is not None:
            size = reply.streamed_bytes
            await channel.finish(service.settings.stall_timeout)
        elif channel.has_begun_reply:  # A stream broke off, which the client learns by the connection's end.
            await channel.abort()
        else:
            parts, size = reply.parts, sum(map(len, reply.parts))
            is_unread = channel.has_more and has_unread_body(exchange, channel)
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
        exchange.close(endpoint.path, status, size, scope["method"], scope["path"])


async def _handle(endpoint: Endpoint, exchange: Exchange, channel: Channel) -> Reply:
    """The endpoint's reply, or the refusal."""
    try:
        if channel.is_gone:
            raise ClientGoneError
        channel.is_handling = True
        if exchange.service.has_key and not endpoint.is_open:
            exchange.service.check_key(exchange.headers.get(b"authorization", b""))
        if name := exchange.scope.get("path_params", {}).get("name"):
            exchange.model = exchange.repository.get(name)
            if exchange.model:
                exchange.model.admit(exchange, endpoint.is_inference)
        if endpoint.method == "POST":
            exchange.admit_work()
            if exchange.model or not endpoint.may_pass:
                await read_body(exchange, channel)
        return await endpoint.handle(exchange)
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
