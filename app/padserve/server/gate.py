"""The one way in: every request meets the key, admission, the error format, metrics and the log here."""

import asyncio
import errno
import itertools
import json
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Receive, Scope, Send

from padserve.core.schema import Schema
from padserve.errors import Overloaded, PadError, Timeout, Unauthorized
from padserve.server.channel import SCOPE_KEY, Channel, ClientGoneError
from padserve.server.exchange import Exchange, Reply
from padserve.server.metrics import CLIENT_GONE
from padserve.server.service import Service

log = logging.getLogger("padserve")

_PLAIN_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_ID_PREFIX = os.urandom(4).hex().encode()
_serials = itertools.count(1)


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handle: Callable[[Exchange], Awaitable[Reply]]
    """Its docstring is the route's description. A POST's body has been read by the time that it is called."""
    summary: str = ""
    """Without one, the route stays out of the OpenAPI document."""
    is_open: bool = False
    """Needs no key."""
    request: type[Schema] | None = None
    example: Any = None
    reply: type[Schema] | None = None
    openapi: dict[str, Any] = field(default_factory=dict)
    """What the schemas cannot say."""


def refusal(error: PadError) -> Reply:
    headers = [(b"content-type", b"application/json")]
    if error.status == 503:
        headers.append((b"retry-after", b"1"))
    elif isinstance(error, Unauthorized):
        headers.append((b"www-authenticate", b"Bearer"))
    return Reply([json.dumps(error.to_json()).encode()], headers, error.status)


async def serve(service: Service, endpoint: Endpoint, scope: Scope, receive: Receive, send: Send) -> None:
    start = time.perf_counter()
    if service.chores_loop is not asyncio.get_running_loop():
        service.start()
    channel: Channel = scope.get(SCOPE_KEY) or Channel(receive, send)
    exchange = Exchange(service, scope, channel)
    request_id = exchange.headers.get(b"x-request-id")
    if request_id is None or not _PLAIN_ID.fullmatch(request_id):
        request_id = b"%b-%x" % (_ID_PREFIX, next(_serials))
    status, size, error = CLIENT_GONE, 0, None
    is_work = endpoint.method == "POST"
    service.in_progress += is_work
    try:
        try:
            if service.key_digest and not endpoint.is_open:
                service.check_key(exchange.headers.get(b"authorization", b""))
            if is_work:
                if service.is_draining:
                    raise Overloaded("the server is draining")
                await exchange.read_body()
            reply = await endpoint.handle(exchange)
        except ClientGoneError:
            raise
        except Exception as caught:
            error = _as_refusal(caught, request_id)
            service.metrics.count_error(error.code)
            reply = refusal(error)
        exchange.drop_body()

        parts, size = reply.parts, sum(map(len, reply.parts))
        headers = [*reply.headers, (b"content-length", b"%d" % size), (b"x-request-id", request_id)]
        is_unread = channel.has_more and exchange.leaves_body_unread()
        if is_unread or service.is_draining:
            headers.append((b"connection", b"close"))
        if scope["method"] == "HEAD":
            parts = []
        if is_unread or not channel.write_now(reply.status, headers, parts, size):
            exchange.claim.try_resize(min(size, exchange.claim.size))
            await channel.write(reply.status, headers, parts, service.settings.stall_timeout)
            if is_unread and not isinstance(error, Timeout):
                await channel.discard()
            await channel.finish(service.settings.stall_timeout)
        status = reply.status
    except ClientGoneError:
        channel.abort()
    finally:
        exchange.drop_body()
        exchange.claim.try_resize(0)
        service.in_progress -= is_work
        seconds = time.perf_counter() - start
        service.metrics.count_request(endpoint.path, status, exchange.received, size * (status != CLIENT_GONE), seconds)
        if status != 200 or service.settings.access_log:
            _log_request(exchange, request_id, status, seconds, error)


def _as_refusal(caught: Exception, request_id: bytes) -> PadError:
    if isinstance(caught, PadError):
        return caught.fresh()
    if isinstance(caught, MemoryError) or getattr(caught, "errno", None) == errno.ENOMEM:
        return Overloaded("the server is out of memory")
    log.error(
        "a request met a fault in the server", exc_info=caught, extra={"fields": {"request_id": request_id.decode()}}
    )
    return PadError(f"the server met a fault of its own; its log has it under request id {request_id.decode()}")


def _log_request(exchange: Exchange, request_id: bytes, status: int, seconds: float, error: PadError | None) -> None:
    """With the code and the field, but not the sentence, which may quote the request."""
    fields = {
        "request_id": request_id.decode(),
        "method": exchange.scope["method"],
        "path": exchange.scope["path"][:200],
        "status": status,
        "milliseconds": round(1e3 * seconds, 3),
        "received_bytes": exchange.received,
    }
    if error is not None:
        fields |= {"code": error.code, "field": error.field}
    log.log(logging.WARNING if status >= 500 else logging.INFO, "request", extra={"fields": fields})
