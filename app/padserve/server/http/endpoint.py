"""A route: its handler, and what the OpenAPI document says of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from padserve.core.schema import Schema
from padserve.server.http.exchange import Exchange, Reply


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handle: Callable[[Exchange], Awaitable[Reply]]
    """Its docstring is the route's description. A POST's body has been read by the time that it is called."""
    summary: str = ""
    """Without one, the route stays out of the OpenAPI document."""
    is_open: bool = False
    """Needs no key."""
    may_pass: bool = False
    """Its body is left unread, to be passed through, unless its path names a model of padserve's own."""
    request: type[Schema] | None = None
    example: Any = None
    reply: type[Schema] | None = None
    openapi: dict[str, Any] = field(default_factory=dict)
    """What the schemas cannot say."""

    @cached_property
    def is_inference(self) -> bool:
        return "infer" in self.path.split("/")
