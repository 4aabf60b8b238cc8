"""A refusal as a gRPC status."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import grpc

from padserve.errors import PadError
from padserve.gateway.upstreams.base import ModelError
from padserve.service.ticket import Ticket

_Code = grpc.StatusCode
CODES = {
    **dict.fromkeys([400, 422], _Code.INVALID_ARGUMENT),
    401: _Code.UNAUTHENTICATED,
    404: _Code.NOT_FOUND,
    413: _Code.RESOURCE_EXHAUSTED,
    500: _Code.INTERNAL,
    **dict.fromkeys([502, 503], _Code.UNAVAILABLE),
    **dict.fromkeys([408, 504], _Code.DEADLINE_EXCEEDED),
}
_LONGEST_DETAILS = 2000
"""In bytes, each of which may take three in a header. Clients drop a status of more than 8 KiB."""


async def send_refusal(context: Any, ticket: Ticket, error: PadError, more: Sequence[tuple[str, str]] = ()) -> None:
    """As trailers alone, since a client does not retry a call that has had headers. The call may have ended already."""
    details = error.message.encode(errors="replace")[:_LONGEST_DETAILS].decode(errors="ignore")
    trailers = (("x-request-id", ticket.request_id.decode()), ("padserve-code", error.code), *more)
    # UNAVAILABLE would have a client send again what has just made the model fail.
    code = _Code.INTERNAL if isinstance(error, ModelError) else CODES[error.status]
    with suppress(grpc.aio.BaseError):
        await context.abort(code, details, trailers)
