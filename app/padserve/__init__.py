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
    UpstreamFailed,
    UpstreamTimeout,
)
from padserve.loading import load as _load

if TYPE_CHECKING:
    from padserve import numpy as numpy
    from padserve.api.batching import collate, pack
    from padserve.api.calculating import conv_padding, padding_calculator
    from padserve.api.graph import ConfiguredGraph, Graph, PadLayer
    from padserve.api.letterboxing import letterbox
    from padserve.api.padding import pad, plan
    from padserve.api.tiling import tile, untile
    from padserve.api.unpadding import unpad
    from padserve.client import AsyncClient, Client
    from padserve.core.frames import Planes
    from padserve.core.placement import Placement
    from padserve.core.tiles import Tiling
    from padserve.models.configs import preprocessor

__version__ = "0.4.0"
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
    "Placement",
    "Planes",
    "Tiling",
    "Timeout",
    "TooLarge",
    "Unauthorized",
    "Unreachable",
    "UpstreamFailed",
    "UpstreamTimeout",
    "collate",
    "conv_padding",
    "letterbox",
    "pack",
    "pad",
    "padding_calculator",
    "plan",
    "preprocessor",
    "tile",
    "unpad",
    "untile",
]

_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "ConfiguredGraph": "api.graph",
    "Graph": "api.graph",
    "PadLayer": "api.graph",
    "collate": "api.batching",
    "conv_padding": "api.calculating",
    "Placement": "core.placement",
    "Planes": "core.frames",
    "Tiling": "core.tiles",
    "letterbox": "api.letterboxing",
    "pack": "api.batching",
    "pad": "api.padding",
    "padding_calculator": "api.calculating",
    "plan": "api.padding",
    "preprocessor": "models.configs",
    "tile": "api.tiling",
    "unpad": "api.unpadding",
    "untile": "api.tiling",
}
_DROP_INS = ("numpy", "torch")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _DROP_INS:
            return _load(f"padserve.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'padserve' has no attribute {name!r}")
        globals()[name] = value = getattr(_load(f"padserve.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
