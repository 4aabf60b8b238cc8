"""Every refusal, with the HTTP status and code that stand for it."""

from typing import ClassVar, Self


class PadError(Exception):
    """Base of all padserve errors. `field` names the part of the request at fault, if there is one."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field

    def within(self, parent: str) -> Self:
        """The same error, seen from the object that holds the field."""
        return type(self)(f"{parent}: {self.message}", f"{parent}.{self.field}" if self.field else parent)

    def at(self, field: str | None) -> Self:
        """The same error, for a door that has another name for the field."""
        return type(self)(self.message, field)

    def fresh(self) -> Self:
        """The same error with no traceback, whose frames would keep a request's buffers alive."""
        return type(self)(self.message, self.field)

    def to_json(self) -> dict[str, str | None]:
        return {"error": self.message, "code": self.code, "field": self.field}


class MalformedBody(PadError):
    """The body cannot be decoded."""

    status, code = 400, "malformed_body"


class Unauthorized(PadError):
    """The server has a key, and the request lacks it."""

    status, code = 401, "unauthorized"


class NotFound(PadError):
    """No such route or model."""

    status, code = 404, "not_found"


class Timeout(PadError):
    """A transfer stalled."""

    status, code = 408, "timeout"


class TooLarge(PadError):
    """A size or a count is past its limit."""

    status, code = 413, "too_large"


class InvalidRequest(PadError, ValueError):
    """Decodable, but wrong."""

    status, code = 422, "invalid_request"


class BackendUnavailable(PadError):
    """This host lacks the backend."""

    status, code = 422, "backend_unavailable"


class Overloaded(PadError):
    """The server is full or draining."""

    status, code = 503, "overloaded"


class BackendFailed(PadError):
    """The named backend broke."""

    status, code = 503, "backend_failed"


class UpstreamFailed(PadError):
    """A gateway's model server cannot be reached, fails, or gives a reply that does not match its batch."""

    status, code = 502, "upstream_failed"


class UpstreamTimeout(PadError):
    """A gateway's model server did not reply in time."""

    status, code = 504, "upstream_timeout"


SERVER_ERRORS: tuple[type[PadError], ...] = tuple(PadError.__subclasses__())
"""The errors that a server replies with, which are those defined above."""


class Unreachable(PadError, ConnectionError):
    """A client got no answer from the server."""

    status, code = 502, "unreachable"
