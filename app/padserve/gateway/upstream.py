"""What the gateway needs of an Open Inference server, whichever transport reaches it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from padserve.core.dtypes import Array
from padserve.formats.inference import Signature

_T = TypeVar("_T")


class Metadata(NamedTuple):
    """A server may leave any of it empty."""

    platform: str = ""
    inputs: Sequence[Signature] = ()
    outputs: Sequence[Signature] = ()


class Question(NamedTuple):
    """One batch. Arrays are in C order, and one of byte strings has the dtype `object`."""

    inputs: Mapping[str, Array]
    outputs: Sequence[str]
    """Empty for all of them."""
    parameters: Mapping[str, Any]
    input_parameters: Mapping[str, Mapping[str, Any]]


class Room(Protocol):
    """The server's memory and workers, as one batch may use them."""

    async def claim_more(self, nbytes: int) -> None:
        """Call this before taking memory. It may wait, or raise `Overloaded` or `TooLarge`."""

    def buffer(self, nbytes: int) -> memoryview:
        """Reused memory, for bytes that have been claimed."""

    async def compute(self, nbytes: int, work: Callable[[], _T]) -> _T:
        """Runs work whose time grows with `nbytes`, off the event loop if that is much."""


class RefusalError(Exception):
    """The upstream refused a batch, or its model failed on it, so one request in it may be at fault."""

    def __init__(self, message: str, blames_request: bool) -> None:
        """`blames_request` is for a 400 or a 422, and not for a 500."""
        super().__init__(message)
        self.message, self.blames_request = message, blames_request


class Upstream(ABC):
    """It is made and used on the event loop, and any call may be cancelled. The caller keeps the time.

    A call raises `UpstreamFailed` if the server cannot be reached, or answers with something unusable. No message
    gives away the key.
    """

    @abstractmethod
    def __init__(self, url: str, model: str, api_key: str | None) -> None: ...

    @abstractmethod
    async def is_ready(self) -> bool: ...

    @abstractmethod
    async def metadata(self) -> Metadata:
        """Raises `RefusalError` if the server answers, but not with the model's metadata."""

    @abstractmethod
    async def infer(self, question: Question, room: Room) -> dict[str, Array]:
        """The outputs, each checked against its own shape and dtype. May raise `RefusalError`."""

    @abstractmethod
    async def close(self) -> None: ...
