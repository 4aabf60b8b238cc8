"""What the gateway needs of an Open Inference server, whichever transport reaches it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, PadError, UpstreamFailed
from padserve.formats.open_inference import InferCall, Signature
from padserve.service.ticket import Ticket

REPLY = "the upstream's reply"
_LONGEST_MESSAGE = 1000


class Metadata(NamedTuple):
    """A server may leave any of it empty."""

    platform: str = ""
    inputs: Sequence[Signature] = ()
    outputs: Sequence[Signature] = ()


class RefusalError(PadError):
    """The upstream refused a batch, or its model failed on it, so one request in it may be at fault."""


class BadRequestError(RefusalError, InvalidRequest):
    """For a 400 or a 422."""


class ModelError(RefusalError, UpstreamFailed):
    """For a 500."""


class Upstream(ABC):
    """It is made and used on the event loop, and any call may be cancelled. The caller keeps the time.

    A call raises `UpstreamFailed` if the server cannot be reached, or answers with something unusable. No message
    gives away the key.
    """

    _key: str | None

    @abstractmethod
    async def is_ready(self) -> bool: ...

    @abstractmethod
    async def metadata(self) -> Metadata:
        """Raises `RefusalError` if the server answers, but not with the model's metadata."""

    @abstractmethod
    async def infer(self, ticket: Ticket, call: InferCall, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, which the ticket then holds. May raise `RefusalError`."""

    @abstractmethod
    async def close(self) -> None: ...

    def _quoted(self, said: str) -> str:
        """The server's words, as a client may hear them."""
        text = said.replace(self._key, "***") if self._key else said
        return text[:_LONGEST_MESSAGE].encode(errors="replace").decode()
