"""A refusal as a gRPC status."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import grpc

from padserve.errors import NotFound, PadError
from padserve.gateway.upstreams.base import LostStepError, ModelError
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
"""The bytes of a status's message. Each may take three in a header, and clients drop a status of more than 8 KiB."""
_STATUS_SECONDS = 0.5
"""A status waits behind replies that the client has not read. gRPC then sends it later, and nothing need wait."""


class UnimplementedError(NotFound):
    """A method that padserve neither answers nor passes on."""


class UpstreamStatusError(PadError):
    """An upstream's own refusal of a call that passed through."""

    grpc_code: Any

    @staticmethod
    def of(code: Any, details: str) -> "UpstreamStatusError":
        error = UpstreamStatusError(details)
        error.grpc_code = code
        return error

    @property
    def counted_status(self) -> int:
        return next((status for status, code in reversed(CODES.items()) if code == self.grpc_code), 500)


async def send_refusal(context: Any, ticket: Ticket, error: PadError, more: Sequence[tuple[str, str]] = ()) -> None:
    """Ends the call, if it has not ended, with trailers alone: a client does not retry a call that has had headers."""
    details = error.message.encode(errors="replace")[:_LONGEST_DETAILS].decode(errors="ignore")
    trailers = [("x-request-id", ticket.request_id.decode()), *more]
    if not isinstance(error, UpstreamStatusError):
        trailers.append(("padserve-code", error.code))
    with suppress(grpc.aio.BaseError, TimeoutError):
        async with asyncio.timeout(_STATUS_SECONDS):
            await context.abort(_code_of(error), details, tuple(trailers))


def _code_of(error: PadError) -> Any:
    if isinstance(error, UpstreamStatusError):
        return error.grpc_code
    if isinstance(error, ModelError):  # UNAVAILABLE would have a client send again what has just made the model fail.
        return _Code.INTERNAL
    if isinstance(error, LostStepError):
        return _Code.ABORTED
    return _Code.UNIMPLEMENTED if isinstance(error, UnimplementedError) else CODES[error.status]
