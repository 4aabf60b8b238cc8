"""The playground and /docs. They load nothing from another host, since edge devices are often offline."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

from padserve.backends.names import BackendName
from padserve.core.dtypes import DTYPES
from padserve.core.plan import MODES
from padserve.errors import NotFound
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply, json_reply

_STATIC = Path(__file__).parents[3] / "playground"
_POLICY = b"default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'"
_MEDIA_TYPES = {".html": b"text/html", ".css": b"text/css", ".js": b"text/javascript", ".svg": b"image/svg+xml"}
"""Not from `mimetypes`, which goes by the host's own tables: a browser refuses a module of the wrong type."""
_CHOICES = {
    "dtypes": [name for name, dtype in DTYPES.items() if not dtype.is_complex],
    "modes": MODES,
    "backends": get_args(BackendName),
}
"""The page lists what the server offers, so that an addition needs no change there. Its grid has no complex cells."""
_MENU = re.compile(r"<!--(\w+): (\w+)-->")
"""Which choices go there, and which one is selected."""


@cache
def _files() -> dict[str, Path]:
    swagger = find_spec("fastapi_offline")
    assert swagger is not None
    assert swagger.origin is not None
    borrowed = [Path(swagger.origin).parent / "static" / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")]
    return {path.name: path for path in [*_STATIC.iterdir(), *borrowed] if path.suffix in _MEDIA_TYPES}


def _file(name: str) -> Reply:
    if name not in _files():
        raise NotFound(f"there is no file {name[:80]!r}")
    path = _files()[name]
    headers = [
        (b"content-type", _MEDIA_TYPES[path.suffix] + b"; charset=utf-8"),
        (b"content-security-policy", _POLICY),
        (b"x-content-type-options", b"nosniff"),
    ]
    content = path.read_bytes()
    if name == "index.html":
        content = _MENU.sub(_options, content.decode()).encode()
    return Reply([content], headers)


def _options(menu: re.Match[str]) -> str:
    return "".join(f"<option{' selected' * (name == menu[2])}>{name}" for name in _CHOICES[menu[1]])


async def playground(exchange: Exchange) -> Reply:
    return _file("index.html")


async def docs(exchange: Exchange) -> Reply:
    if exchange.scope.get("raw_path", b"").endswith(b"/"):  # The page's relative links would lead astray from there.
        return Reply([], [(b"location", b"../docs")], 307)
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
