"""A refusal as a gRPC status."""

from typing import Any

import grpc

from padserve.errors import PadError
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


def set_refusal(context: Any, ticket: Ticket, error: PadError) -> None:
    context.set_code(CODES[error.status])
    context.set_details(error.message.encode(errors="replace")[:_LONGEST_DETAILS].decode(errors="ignore"))
    context.set_trailing_metadata((("x-request-id", ticket.request_id.decode()), ("padserve-code", error.code)))
