"""What the gateway needs of an Open Inference server, whichever transport reaches it."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, Overloaded, PadError, UpstreamFailed, UpstreamTimeout
from padserve.formats.descriptions import Description
from padserve.formats.open_inference import InferCall, InferResult
from padserve.gateway.tables import UpstreamTable
from padserve.service.ticket import Ticket

_T = TypeVar("_T")
REPLY = "the upstream's reply"
_LONGEST_MESSAGE = 1000
_LONGEST_CHECK_SECONDS = 5.0
_NOT_READY = re.compile(r"\bnot (at )?ready\b|no available versions|unknown model", re.IGNORECASE)
"""How MLServer and Triton say it, with the status of a bad request."""


class UndeliveredError(UpstreamFailed):
    """The server never had the request."""


class BrokenError(UpstreamFailed):
    """The connection broke, and the request may have run."""


class LostStepError(UpstreamFailed):
    """A step of a sequence failed, and may have run. No door gives it a status that invites sending it again."""


class BusyError(Overloaded):
    """The server did not take the request, since it is full or not ready."""


class AbsentError(BusyError):
    """A check has confirmed that the server lacks the model or its version for now. Nothing was run."""


class RefusalError(PadError):
    """The upstream refused a batch, or its model failed on it, so one request in it may be at fault."""


class BadRequestError(RefusalError, InvalidRequest):
    """For a 400 or a 422."""


class ModelError(RefusalError, UpstreamFailed):
    """For a 500, and for any other status with which a model may fail a request."""


class NotFoundError(ModelError):
    """For a 404. The server lacks the model, or the model lacks something that a request names."""


def says_not_ready(text: str) -> bool:
    return bool(_NOT_READY.search(text))


@contextmanager
def sending_a_step() -> Iterator[None]:
    try:
        yield
    except (UndeliveredError, BusyError, RefusalError):
        raise
    except (UpstreamFailed, Overloaded) as error:
        raise LostStepError(f"{error.message}; this step of the sequence may have run") from None


async def in_time(check: Awaitable[_T], timeout: float) -> _T:
    """For a call that asks about a model."""
    seconds = min(timeout, _LONGEST_CHECK_SECONDS)
    try:
        return await asyncio.wait_for(check, seconds)
    except TimeoutError:
        raise UpstreamTimeout(f"the upstream did not answer within {seconds:g} s") from None


class Upstream(ABC):
    """It is made and used on the event loop, and any call may be cancelled. The caller keeps the time.

    A call raises `UpstreamFailed` if the server cannot be reached, or answers with something unusable. No message
    gives away the key, and only a `RefusalError` quotes the server, whose words may be about one client's data.
    A `version` is empty for the server's choice.
    """

    def __init__(self, url: str, model: str | None, key: str | None, table: UpstreamTable) -> None:
        """With no `model`, it stands for the server as a whole."""
        self.url, self.model, self._key, self.timeout = url, model, key, table.timeout

    @abstractmethod
    async def is_ready(self, version: str) -> bool: ...

    @abstractmethod
    async def versions(self) -> Sequence[str]:
        """Those that the model's metadata lists, if it has any."""

    @abstractmethod
    async def index(self) -> list[str]:
        """The names in the server's index of models. Raises `RefusalError` if it has no index."""

    @abstractmethod
    async def metadata(self, version: str) -> Description:
        """Raises `RefusalError` if the server answers, but not with the model's metadata."""

    @abstractmethod
    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: Mapping[str, Array]) -> InferResult:
        """The ticket then holds the outputs. May raise `RefusalError`, or `BusyError` for a fault that will pass."""

    @abstractmethod
    def keep_connections(self, may_keep: bool) -> None:
        """A server that is stopping waits for its connections to close, so none is kept to one that is not ready."""

    @abstractmethod
    async def close(self) -> None: ...

    def _quoted(self, said: str) -> str:
        """The server's words, as a client may hear them."""
        text = said.replace(self._key, "***") if self._key else said
        return text[:_LONGEST_MESSAGE].encode(errors="replace").decode()
