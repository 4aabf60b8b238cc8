"""Tensor padding, in process and as a remote accelerator.

Names load on first use, so that importing the package, or asking the command line for help, costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from padserve.errors import (
    BackendFailed,
    BackendUnavailable,
    InvalidRequest,
    MalformedBody,
    NotFound,
    Overloaded,
    PadError,
    Timeout,
    TooLarge,
    Unauthorized,
    Unreachable,
)

if TYPE_CHECKING:
    from padserve.batching import collate
    from padserve.client import AsyncClient, Client
    from padserve.graph import Graph, PadLayer
    from padserve.padding import pad

__version__ = "0.1.0"
__all__ = [
    "AsyncClient",
    "BackendFailed",
    "BackendUnavailable",
    "Client",
    "Graph",
    "InvalidRequest",
    "MalformedBody",
    "NotFound",
    "Overloaded",
    "PadError",
    "PadLayer",
    "Timeout",
    "TooLarge",
    "Unauthorized",
    "Unreachable",
    "collate",
    "pad",
]

_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Graph": "graph",
    "PadLayer": "graph",
    "collate": "batching",
    "pad": "padding",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'padserve' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"padserve.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
