"""The HTTP service. `create_app` gives a FastAPI app that runs under any ASGI server, or mounted in another app."""

from padserve.server.http.app import create_app
from padserve.service.settings import Settings

__all__ = ["Settings", "create_app"]
