"""The servers that have one model, or that all stand behind padserve, and which of them are ready."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from copy import copy

from padserve.core.dtypes import Array
from padserve.errors import Overloaded, PadError
from padserve.formats.open_inference import InferCall, InferResult
from padserve.gateway.scheduler import Lane
from padserve.gateway.upstreams.base import UndeliveredError, Upstream, in_time
from padserve.service.ticket import Ticket

log = logging.getLogger("padserve")
_PAUSE_SECONDS_WHILE_UP, _PAUSE_SECONDS_WHILE_DOWN = 2.0, 1.0


class Replica:
    def __init__(self, upstream: Upstream, concurrency: int, group: Sequence["Replica"]) -> None:
        self.upstream, self.lane, self._group = upstream, Lane(concurrency), group
        self.trouble: str | None = "it has not been asked yet"
        """Why it is not ready."""
        self.passing = 0
        """The requests under way that pass through to it."""
        self._turn: AbstractAsyncContextManager[None] = asyncio.Semaphore(concurrency)

    @property
    def aside(self) -> "Replica":
        """For a check of the gateway's own, which must not take a client's turn, or be answered by another server."""
        other = copy(self)
        other._turn, other._group = nullcontext(), ()
        return other

    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: Mapping[str, Array]) -> InferResult:
        """A batch that this one did not take is tried once on another."""
        try:
            async with self._turn:
                return await self.upstream.infer(ticket, version, call, inputs)
        except (UndeliveredError, Overloaded) as error:
            if isinstance(error, UndeliveredError):
                self.note(error.message)
            if not (others := [replica for replica in self._group if replica is not self]):
                raise
        other = least_busy(others)
        async with other._turn:
            return await other.upstream.infer(ticket, version, call, inputs)

    async def check(self, version: str) -> None:
        try:
            is_ready = await in_time(self.upstream.is_ready(version), self.upstream.timeout)
            self.note(None if is_ready else "it says that it is not ready")
        except PadError as error:
            self.note(error.message)

    def note(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            fields = {"fields": {"model": self.upstream.model, "upstream": self.upstream.url}}
            log.log(logging.WARNING if trouble else logging.INFO, trouble or "the upstream is ready", extra=fields)
        self.trouble = trouble
        self.upstream.keep_connections(trouble is None)


def least_busy(replicas: Sequence[Replica]) -> Replica:
    """Of those that are ready. If none is, any may have come back."""
    return min(replicas, key=lambda replica: (replica.trouble is not None, replica.lane.under_way))


class Replicas(list[Replica]):
    def __init__(self, upstreams: Sequence[Upstream], concurrency: int, version: str = "") -> None:
        """Their readiness is that of `version`."""
        super().__init__(Replica(upstream, concurrency, self) for upstream in upstreams)
        self._version = version

    @property
    def is_ready(self) -> bool:
        return any(replica.trouble is None for replica in self)

    async def check(self) -> bool:
        """Asks them all afresh, and returns whether one is ready."""
        await asyncio.gather(*(replica.check(self._version) for replica in self))
        return self.is_ready

    async def keep_checking(self) -> None:
        async def watch(replica: Replica) -> None:
            while True:
                await replica.check(self._version)
                await asyncio.sleep(_PAUSE_SECONDS_WHILE_DOWN if replica.trouble else _PAUSE_SECONDS_WHILE_UP)

        await asyncio.gather(*map(watch, self))

    async def close(self) -> None:
        for replica in self:
            await replica.upstream.close()
