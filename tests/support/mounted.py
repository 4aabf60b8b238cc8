"""padserve inside a user's own FastAPI app, under plain uvicorn: at the root, and under a prefix."""

from fastapi import FastAPI

from padserve.server import create_app
from padserve.service.service import KnownRequests

KnownRequests.remember = lambda *entry: None  # As the measure of the fast way, it remembers no request.

app = FastAPI(openapi_url=None)
app.mount("/inner", create_app())
app.mount("/", create_app())

with_middleware = create_app()


@with_middleware.middleware("http")
async def pass_on(request, call_next):
    return await call_next(request)
