"""How a draining server sends its gRPC clients elsewhere.

A channel stays with one server until it gets a GOAWAY, and gRPC sends that only as it stops. It then also cancels the
calls that are just arriving, with a status that no client retries. So the server stops in a lull, which it brings about
by telling the clients that it refuses to wait a moment before they try again.
"""

import asyncio
from contextlib import suppress
from typing import Any

from padserve.service.service import Service

_PROBE_SECONDS = 1.0
"""While no call is refused, readiness probes are answered for this long at least."""
_LULL_SECONDS, _MOST_WAITS_FOR_A_LULL = 0.03, 10
_PUSHBACK = (("grpc-retry-pushback-ms", "400"),)
_LONGEST_DRAIN_SECONDS = 30.0


class Departure:
    def __init__(self, service: Service, server: Any) -> None:
        self._service, self._server = service, server
        self.calls = 0
        """How many calls have arrived since the server started."""
        self._has_refused = asyncio.Event()

    def trailers_of_a_refusal(self) -> tuple[tuple[str, str], ...]:
        if not self._service.is_draining:
            return ()
        self._has_refused.set()
        return _PUSHBACK

    async def follow_the_drain(self) -> None:
        while not self._service.is_draining:
            await self._await_a_refusal()
        await self._await_a_refusal()
        await self.stop(_LONGEST_DRAIN_SECONDS)

    async def stop(self, grace_seconds: float) -> None:
        for _ in range(_MOST_WAITS_FOR_A_LULL):
            before = self.calls
            await asyncio.sleep(_LULL_SECONDS)
            if self.calls == before:
                break
        await self._server.stop(grace_seconds)

    async def _await_a_refusal(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_refused.wait(), _PROBE_SECONDS)
