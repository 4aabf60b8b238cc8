"""The FastAPI app."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from padserve import __version__
from padserve.backends.host import Device
from padserve.backends.trial import list_safe_devices
from padserve.errors import NotFound
from padserve.server.exchange import Exchange, Reply
from padserve.server.gate import Endpoint, refusal, serve
from padserve.server.openapi import build_document
from padserve.server.routes import ENDPOINTS
from padserve.server.service import Service
from padserve.server.settings import Settings, read_settings

_UNMATCHED = "unmatched"


class _Route:
    """An endpoint as a plain ASGI app: FastAPI would otherwise read and copy the body before admission."""

    def __init__(self, service: Service, endpoint: Endpoint) -> None:
        self.service, self.endpoint = service, endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await serve(self.service, self.endpoint, scope, receive, send)


class PadServe(FastAPI):
    def __init__(self, settings: Settings, find_devices: Callable[[], list[Device]]) -> None:
        super().__init__(title="padserve", version=__version__, openapi_url=None, lifespan=_lifespan)
        self.service = Service(settings, [*(endpoint.path for endpoint in ENDPOINTS), _UNMATCHED], find_devices)
        self._posts = {e.path: e for e in ENDPOINTS if e.method == "POST" and "{" not in e.path}
        for endpoint in ENDPOINTS:
            self.router.add_route(endpoint.path, _Route(self.service, endpoint), methods=[endpoint.method])  # type: ignore[arg-type]
        for status in (404, 405):
            self.add_exception_handler(status, self._refuse_route)  # type: ignore[arg-type]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The router and the stock middleware cost more than a small pad, and would only arrive at the same call.
        endpoint = self._posts.get(scope.get("path", ""))
        if endpoint and scope.get("method") == "POST" and not self.user_middleware and not scope.get("root_path"):
            await serve(self.service, endpoint, scope, receive, send)
        else:
            await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            self.openapi_schema = build_document(ENDPOINTS, has_key=self.service.settings.api_key is not None)
        return self.openapi_schema

    async def _refuse_route(self, request: Request, error: HTTPException) -> _Route:
        async def handle(exchange: Exchange) -> Reply:
            path = request.scope["path"][:200]
            if error.status_code == 404:
                raise NotFound(f"there is no route {path!r}; /docs lists them")
            allowed = (error.headers or {})["Allow"]
            reply = refusal(NotFound(f"{path!r} takes {allowed}, not {request.method}"))
            return Reply(reply.parts, [*reply.headers, (b"allow", allowed.encode())], 405)

        return _Route(self.service, Endpoint("GET", _UNMATCHED, handle, is_open=True))


@asynccontextmanager
async def _lifespan(app: PadServe) -> AsyncIterator[None]:
    app.service.start()
    yield
    app.service.close()


def create_app(settings: Settings | None = None, find_devices: Callable[[], list[Device]] | None = None) -> PadServe:
    """`settings` defaults to the PADSERVE_* variables. `find_devices` replaces the search for OpenCL devices."""
    settings = settings or read_settings()
    return PadServe(
        settings, find_devices or partial(list_safe_devices, settings.opencl_device, settings.kernel_threads)
    )
