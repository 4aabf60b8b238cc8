"""What a request's line and headers say. Clients repeat them to the byte, so they seldom need to be parsed."""

from dataclasses import dataclass
from functools import lru_cache

from starlette.types import Scope

from padserve.core.cache import BoundedCache, Sightings
from padserve.formats.open_inference import HEADER_LENGTH
from padserve.gateway.upstreams.headers import counted_headers
from padserve.server.http.channel import Headers
from padserve.server.http.endpoint import Endpoint

END_OF_HEAD = b"\r\n\r\n"
_LONGEST_KEPT = 2048
_PARSED_BYTES_PER_BYTE = 16


@dataclass(slots=True)
class Route:
    """What follows from a request's line."""

    scope: Scope
    """ASGI's, without the headers."""
    endpoint: Endpoint | None
    """For a POST that needs no router."""
    label: str
    """The endpoint's path."""
    model: str
    version: str
    """Both are empty unless the path names them."""


class RequestHead:
    """Requests share one, so nothing in it is ever changed. What each of them needs is looked up here, once."""

    def __init__(self, route: Route, headers: Headers, keeps_alive: bool) -> None:
        self.route, self.headers, self.keeps_alive = route, headers, keeps_alive
        self.by_name = by_name = dict(headers)
        self.json_length = by_name.get(HEADER_LENGTH)
        self.request_id = by_name.get(b"x-request-id")
        self.traceparent = by_name.get(b"traceparent")
        self.is_compressed = b"content-encoding" in by_name
        self.for_model = headers_for_model(headers) if route.model else ()


def headers_for_model(headers: Headers) -> tuple[tuple[bytes, bytes], ...]:
    """Those that may decide what a model is given."""
    return tuple([pair for pair in headers if _may_count(pair[0])])


@lru_cache(1024)
def _may_count(name: bytes) -> bool:
    """`Connection` has a say in which other headers do."""
    return name == b"connection" or bool(counted_headers([(name.decode("latin-1"), "")], ()))


class KnownHeads(BoundedCache[tuple[bytes, int], RequestHead]):
    """By its text and the length of its whole request, each head that the parser has read more than once.

    The parser keeps nothing from one request to the next, so it would read the same bytes the same way again.
    """

    def __init__(self) -> None:
        super().__init__(4096)
        self._sightings = Sightings()

    def learn(self, data: bytes, head: RequestHead, body: bytes) -> None:
        """For one whole request that the parser found in `data`. Chunks or blank lines there would not add up."""
        text, nbytes = data.partition(END_OF_HEAD)[0], len(data)
        is_plain = len(text) + len(END_OF_HEAD) + len(body) == nbytes
        if is_plain and len(text) < _LONGEST_KEPT and self._sightings.is_repeat(text):
            self.remember((text, nbytes), head, _PARSED_BYTES_PER_BYTE * len(text))
