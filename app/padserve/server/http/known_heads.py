"""What a request's line and headers decide is decided once for all requests that repeat them, as clients do.

The parser keeps nothing from one request to the next, so it would read the same bytes the same way again.
"""

from padserve.repository.served import Repository
from padserve.server.http.connection import RequestHead, Take
from padserve.server.http.small_pads import take_pads
from padserve.server.http.small_requests import take_inferences

END_OF_HEAD = b"\r\n\r\n"
_LONGEST_KEPT, _PARSED_BYTES_PER_BYTE = 2048, 16
_LARGEST_TAKEN_BODY = 1 << 15
_TAKERS = {
    "/v1/pad": take_pads,
    "/v2/models/{name}/infer": take_inferences,
    "/v2/models/{name}/versions/{version}/infer": take_inferences,
}


def take_for(repository: Repository, head: RequestHead, body_bytes: int) -> Take | None:
    """What may start on such a request without a task, once it has wholly arrived."""
    service, headers = repository.service, head.by_name
    is_small = body_bytes <= min(_LARGEST_TAKEN_BODY, service.settings.max_body_bytes)
    is_plain = is_small and head.keeps_alive and b"content-encoding" not in headers
    if not is_plain or (taker := _TAKERS.get(head.route.label)) is None:
        return None
    is_allowed = not service.has_key or service.is_its_key(headers.get(b"authorization", b""))
    return taker(repository, head) if is_allowed else None


def learn_head(repository: Repository, data: bytes, head: RequestHead, body: bytes) -> None:
    """For one whole request that the parser found in `data`. It is kept by its text and the length of `data`."""
    known, text = repository.service.known, data.partition(END_OF_HEAD)[0]
    is_plain = len(text) + len(END_OF_HEAD) + len(body) == len(data)  # Chunks or blank lines would not add up.
    # Middleware, on the router's way, may change a request's headers.
    if is_plain and head.route.endpoint and len(text) < _LONGEST_KEPT and known.sightings.is_repeat(text):
        take = take_for(repository, head, len(body))
        known.heads.remember((text, len(data)), (head, take), _PARSED_BYTES_PER_BYTE * len(text))
