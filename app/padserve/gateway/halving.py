"""Finds the requests that make a batch fail, so that the others are answered."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from padserve.errors import PadError, UpstreamFailed, UpstreamTimeout

_Request = TypeVar("_Request")
_SAMPLED = 5
"""If this many requests from all over a batch each make the model fail, the fault is taken to be the model's."""


class Failure(NamedTuple):
    error: PadError
    is_worth_halving: bool


@dataclass
class Halving(Generic[_Request]):
    """For one batch."""

    send: Callable[[list[_Request]], Awaitable[Failure | None]]
    """Answers the requests, or says why their batch failed. It passes over those that are settled."""
    refuse: Callable[[_Request, PadError], None]
    has_worked: bool = False
    splits: int = 0
    timeout: Failure | None = None
    """All the halves share one deadline, so nothing is sent after this."""

    async def settle(self, requests: list[_Request]) -> None:
        if failure := await self._attempt(requests):
            await self._halve(requests, failure)

    async def _attempt(self, requests: list[_Request]) -> Failure | None:
        """None once they are all answered or refused."""
        failure = self.timeout or await self.send(requests)
        if failure and isinstance(failure.error, UpstreamTimeout):
            self.timeout = failure
        if failure is None:
            self.has_worked = True
        elif not failure.is_worth_halving or len(requests) == 1:
            self._refuse_all(requests, failure)
            return None
        return failure

    async def _halve(self, requests: list[_Request], failure: Failure) -> None:
        self.splits += 1
        halves = [requests[: len(requests) // 2], requests[len(requests) // 2 :]]
        failed = [(half, again) for half in halves if (again := await self._attempt(half))]
        # A refusal that blames the request costs the upstream little, and each such request is owed its own.
        if len(failed) == 2 and isinstance(failure.error, UpstreamFailed) and await self._all_samples_fail(requests):
            self._refuse_all(requests, failure)
            return
        for half, again in failed:
            await self._halve(half, again)

    async def _all_samples_fail(self, requests: list[_Request]) -> bool:
        count = min(_SAMPLED, len(requests))
        for index in range(count):
            if not self.has_worked:
                await self._attempt([requests[index * (len(requests) - 1) // (count - 1)]])
        return not self.has_worked

    def _refuse_all(self, requests: list[_Request], failure: Failure) -> None:
        for request in requests:
            self.refuse(request, failure.error)
