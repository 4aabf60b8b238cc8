"""What a browser must hear before it lets a page from another origin call the server.

Starlette's middleware cannot do it, since replies under `padserve serve` do not pass through ASGI's `send`.
"""

import re
from collections.abc import Collection

from starlette.types import Scope

from padserve.errors import InvalidRequest
from padserve.server.http.channel import Headers
from padserve.server.http.exchange import Exchange, Reply

_EXPOSED = (
    b"Padserve-Dtype, Padserve-Shape, Padserve-Paddings, Padserve-Scale, Padserve-Source-Shape, Padserve-Region, "
    b"Padserve-Placements, "
    b"Padserve-Backend, Inference-Header-Content-Length, Retry-After, Server-Timing, WWW-Authenticate, X-Request-Id"
)
_HEADER_NAMES = re.compile(rb"[\w!#$%&'*+.^`|~, -]*")


def is_preflight(scope: Scope) -> bool:
    return scope.get("method") == "OPTIONS" and b"access-control-request-method" in dict(scope["headers"])


def cors_headers(exchange: Exchange) -> Headers:
    origin = _allowed(exchange, exchange.service.settings.cors_origin)
    granted = [(b"access-control-allow-origin", origin), (b"access-control-expose-headers", _EXPOSED)] if origin else []
    return [*granted, (b"vary", b"Origin")]


async def preflight(exchange: Exchange) -> Reply:
    """Answers a preflight for any path, so that a page can read the 404 of a wrong one."""
    if not _allowed(exchange, exchange.service.settings.cors_origin):
        raise InvalidRequest("pages from this origin may not call the server; --cors-origin names those that may")
    asked = exchange.headers.get(b"access-control-request-headers", b"")
    headers = [(b"access-control-allow-methods", b"GET, HEAD, POST"), (b"access-control-max-age", b"7200")]
    if asked and _HEADER_NAMES.fullmatch(asked):
        headers.append((b"access-control-allow-headers", asked))
    if b"access-control-request-private-network" in exchange.headers:
        headers.append((b"access-control-allow-private-network", b"true"))
    return Reply([], headers)


def _allowed(exchange: Exchange, origins: Collection[str]) -> bytes | None:
    origin = exchange.headers.get(b"origin", b"")
    return b"*" if "*" in origins else origin if origin.decode("latin-1") in origins else None
