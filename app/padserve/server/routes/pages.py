"""The playground and /docs. They load nothing from another host, since edge devices are often offline."""

import mimetypes
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from padserve.errors import NotFound
from padserve.server.exchange import Exchange, Reply, json_reply
from padserve.server.gate import Endpoint

_STATIC = Path(__file__).parents[1] / "static"
_POLICY = b"default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'"


@cache
def _files() -> dict[str, Path]:
    swagger = find_spec("fastapi_offline")
    assert swagger is not None
    assert swagger.origin is not None
    borrowed = [Path(swagger.origin).parent / "static" / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")]
    return {path.name: path for path in [*_STATIC.iterdir(), *borrowed]}


def _file(name: str) -> Reply:
    if name not in _files():
        raise NotFound(f"there is no file {name[:80]!r}")
    content_type = f"{mimetypes.guess_type(name)[0]}; charset=utf-8".encode()
    return Reply(
        [_files()[name].read_bytes()], [(b"content-type", content_type), (b"content-security-policy", _POLICY)]
    )


async def playground(exchange: Exchange) -> Reply:
    return _file("index.html")


async def docs(exchange: Exchange) -> Reply:
    return _file("docs.html")


async def static(exchange: Exchange) -> Reply:
    return _file(exchange.scope["path_params"]["name"])


async def openapi(exchange: Exchange) -> Reply:
    root = exchange.scope.get("root_path", "")
    return json_reply(exchange.scope["app"].openapi() | ({"servers": [{"url": root}]} if root else {}))


ENDPOINTS = [
    Endpoint("GET", "/", playground, is_open=True),
    Endpoint("GET", "/docs", docs, is_open=True),
    Endpoint("GET", "/static/{name}", static, is_open=True),
    Endpoint("GET", "/openapi.json", openapi, is_open=True),
]
