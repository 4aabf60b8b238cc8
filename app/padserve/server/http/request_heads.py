"""What a request's line and headers say. Clients repeat them to the byte, so they seldom need to be parsed."""

from dataclasses import dataclass
from typing import NamedTuple

from starlette.types import Scope

from padserve.core.cache import BoundedCache, Sightings
from padserve.server.http.channel import Headers
from padserve.server.http.endpoint import Endpoint

_END, _LONGEST_KEPT = b"\r\n\r\n", 2048
_PARSED_BYTES_PER_BYTE = 16


class Route(NamedTuple):
    """What follows from a request's line."""

    scope: Scope
    """ASGI's, without the headers."""
    endpoint: Endpoint | None
    """For a POST that needs no router."""
    label: str
    """The endpoint's path."""


@dataclass(slots=True)
class RequestHead:
    """Requests share one, so nothing in it is ever changed."""

    route: Route
    headers: Headers
    by_name: dict[bytes, bytes]
    keeps_alive: bool


def text_of_head(buffer: bytearray, nbytes: int) -> bytes:
    """The start of the buffer's first `nbytes`, to the end of the first blank line. Empty if that is not near."""
    end = buffer.find(_END, 0, nbytes)
    return bytes(buffer[: end + len(_END)]) if 0 < end < _LONGEST_KEPT else b""


class KnownHeads(BoundedCache[tuple[bytes, int], RequestHead]):
    """By its text and the length of its whole request, each head that the parser has read more than once.

    The parser keeps nothing from one request to the next, so it would read the same bytes the same way again.
    """

    def __init__(self) -> None:
        super().__init__(4096)
        self._sightings = Sightings()

    def learn(self, text: bytes, nbytes: int, head: RequestHead, body: bytearray) -> None:
        """For one whole request that the parser found in `nbytes`. Chunks or blank lines there would not add up."""
        if len(text) + len(body) == nbytes and self._sightings.is_repeat(text):
            self.remember((text, nbytes), head, _PARSED_BYTES_PER_BYTE * len(text))
