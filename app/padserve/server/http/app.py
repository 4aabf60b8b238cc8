"""The FastAPI app."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from padserve import __version__
from padserve.errors import NotFound
from padserve.repository.served import Repository
from padserve.server.grpc.listening import ROUTES as GRPC_ROUTES
from padserve.server.grpc.listening import grpc_door
from padserve.server.http.channel import SCOPE_KEY, Channel
from padserve.server.http.cors import is_preflight, preflight
from padserve.server.http.dispatch import dispatch
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply, refusal
from padserve.server.http.openapi import build_document
from padserve.server.http.routes import ENDPOINTS
from padserve.server.http.routes.v2 import CHANGES_THE_SERVER
from padserve.service.metrics import UNMATCHED
from padserve.service.service import FindDevices, Service
from padserve.service.settings import Settings, read_settings

_PREFLIGHT = Endpoint("OPTIONS", UNMATCHED, preflight, is_open=True)
_POSTS: list[tuple[Endpoint, re.Pattern[str]]] = [
    (endpoint, compile_path(endpoint.path)[0]) for endpoint in ENDPOINTS if endpoint.method == "POST"
]


class _Route:
    """An endpoint as a plain ASGI app: FastAPI would otherwise read and copy the body before admission."""

    def __init__(self, repository: Repository, endpoint: Endpoint) -> None:
        self.repository, self.endpoint = repository, endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await dispatch(self.repository, self.endpoint, scope, scope.get(SCOPE_KEY) or Channel(receive, send))


class PadServe(FastAPI):
    def __init__(self, settings: Settings, find_devices: FindDevices | None) -> None:
        super().__init__(
            title="padserve", version=__version__, openapi_url=None, redirect_slashes=False, lifespan=_lifespan
        )
        routes = [*(endpoint.path for endpoint in ENDPOINTS), *(GRPC_ROUTES.values() if settings.grpc_port else ())]
        self.service = Service(settings, routes, find_devices)
        self.repository = Repository(self.service)
        for endpoint in ENDPOINTS:
            self.router.add_route(endpoint.path, _Route(self.repository, endpoint), methods=[endpoint.method])  # type: ignore[arg-type]
        for status in (404, 405):
            self.add_exception_handler(status, self._refuse_route)  # type: ignore[arg-type]

    def find_post(self, scope: Scope) -> Endpoint | None:
        """The router and the stock middleware cost more than a small pad, and would only arrive at the same call."""
        if scope.get("method") != "POST" or self.user_middleware or scope.get("root_path"):
            return None
        for endpoint, pattern in _POSTS:
            if found := pattern.fullmatch(scope["path"]):
                scope["path_params"] = found.groupdict()
                return endpoint
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if endpoint := self.find_post(scope):
            await _Route(self.repository, endpoint)(scope, receive, send)
        elif self.service.settings.cors_origin and is_preflight(scope):
            await _Route(self.repository, _PREFLIGHT)(scope, receive, send)
        else:
            await super().__call__(_without_final_slash(scope), receive, send)

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            self.openapi_schema = build_document(ENDPOINTS, has_key=self.service.settings.api_key is not None)
        return self.openapi_schema

    async def _refuse_route(self, request: Request, error: HTTPException) -> _Route:
        async def handle(exchange: Exchange) -> Reply:
            path = request.scope["path"][:200]
            if error.status_code == 404 and CHANGES_THE_SERVER.search(path):
                raise NotFound(f"padserve never passes on a route that changes the server, such as {path!r}")
            if error.status_code == 404:
                raise NotFound(f"there is no route {path!r}; /docs lists them")
            allowed = (error.headers or {})["Allow"]
            reply = refusal(NotFound(f"{path!r} takes {allowed}, not {request.method}"))
            return Reply(reply.parts, [*reply.headers, (b"allow", allowed.encode())], 405)

        return _Route(self.repository, Endpoint("GET", UNMATCHED, handle, is_open=True))


def _without_final_slash(scope: Scope) -> Scope:
    """The slash is ignored, since a redirect would have to guess the scheme and the prefix behind a proxy."""
    path = scope.get("path", "")
    if not path.endswith("/") or path.removeprefix(scope.get("root_path", "")) == "/":
        return scope
    return {**scope, "path": path.rstrip("/") or "/"}


@asynccontextmanager
async def _lifespan(app: PadServe) -> AsyncIterator[None]:
    app.service.start()
    app.repository.start()
    async with grpc_door(app.repository):
        yield
    await app.repository.close()
    app.service.close()


def create_app(settings: Settings | None = None, find_devices: FindDevices | None = None) -> PadServe:
    """`settings` defaults to the PADSERVE_* variables. `find_devices` replaces the search for OpenCL devices."""
    return PadServe(settings or read_settings(), find_devices)
