"""Tensor padding, in process and as a remote accelerator.

Names load on first use, so that importing the package, or asking the command line for help, costs nothing.
"""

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
from padserve.loading import load as _load

if TYPE_CHECKING:
    from padserve.api.batching import collate
    from padserve.api.graph import ConfiguredGraph, Graph, PadLayer
    from padserve.api.padding import pad
    from padserve.client import AsyncClient, Client

__version__ = "0.1.0"
__all__ = [
    "AsyncClient",
    "BackendFailed",
    "BackendUnavailable",
    "Client",
    "ConfiguredGraph",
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
    "ConfiguredGraph": "api.graph",
    "Graph": "api.graph",
    "PadLayer": "api.graph",
    "collate": "api.batching",
    "pad": "api.padding",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'padserve' has no attribute {name!r}")
        globals()[name] = value = getattr(_load(f"padserve.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
