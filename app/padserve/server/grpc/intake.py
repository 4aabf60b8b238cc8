"""Reads gRPC messages within the budget.

gRPC tells a message's size only once it holds all of it, and a read cannot be paused. So what is rationed is the
start of a read. Until then, flow control keeps all but a window of the message with its sender.

- Few reads are under way at once, unless the messages have been small.
- Each first claims room for a message as large as the last, and keeps its turn until it has claimed its real size.
- A read that takes long gives up its turn, so that a slow sender holds up nobody. What such reads hold shows only in
  the process's size: as that grows they keep their turns, and at last the newest are refused.
"""

import asyncio
import time
from collections import deque
from typing import Any

import psutil

from padserve.errors import MalformedBody, Overloaded, PadError, Timeout
from padserve.service.budget import MAX_WAITING
from padserve.service.service import Service
from padserve.service.ticket import Ticket

_FEWEST_TURNS, _MOST_TURNS = 2, 128
_PACE_SECONDS = 0.02
_SMALL_BYTES = 1 << 16
_MEMORY_SECONDS = 2.0
"""For how long a large message makes the next ones count as large."""
_COPIES = 3
"""As a message is handed over it exists in gRPC's buffers, in pieces, and whole."""


class _Read:
    __slots__ = ("began", "error", "has_turn", "task")

    def __init__(self) -> None:
        self.task: Any = asyncio.current_task()
        self.began, self.has_turn = 0.0, True
        self.error: PadError | None = None


class Intake:
    def __init__(self, service: Service) -> None:
        self._service, limit = service, service.budget.limit
        self.window = min(max(limit // 4 // MAX_WAITING, _SMALL_BYTES), 1 << 20)
        """What a sender may send of a message that is not being read."""
        self._most_waiting = min(max(limit // 4 // self.window, 4 * _MOST_TURNS), MAX_WAITING)
        self._line: deque[asyncio.Future[None]] = deque()
        self._reads: dict[_Read, None] = {}
        self._turns, self._taken = _FEWEST_TURNS, 0
        self._expected, self._expected_until = 0, 0.0
        self._process, self._is_watching = psutil.Process(), False
        self._usual_unclaimed = self._unclaimed_bytes()

    async def read(self, ticket: Ticket, context: Any) -> None:
        """Gives the ticket its body, and a claim for it."""
        if self._line or self._taken >= self._turns:
            await self._wait_for_turn(ticket)
        else:
            self._taken += 1
        read, budget = _Read(), self._service.budget
        try:
            if self._expected and time.monotonic() > self._expected_until:
                self._expected = 0
            guess = min(_COPIES * self._expected, budget.limit // 2) or min(self.window, budget.limit // 64)
            if not ticket.claim.try_resize(guess):
                await ticket.reserve(guess, 0)
            ticket.take_body(await self._receive(read, context))
            self._learn(size := len(ticket.body))
            if not ticket.claim.try_resize(first := budget.first_claim(size)):
                await ticket.reserve(first, size)
        finally:
            self._end_turn(read)

    async def _wait_for_turn(self, ticket: Ticket) -> None:
        if len(self._line) >= self._most_waiting:
            raise Overloaded(f"the server is full, and {self._most_waiting} requests are waiting already")
        start, patience = time.perf_counter(), max(self._service.settings.queue_timeout, 10 * _PACE_SECONDS)
        self._line.append(turn := asyncio.get_running_loop().create_future())
        try:
            async with asyncio.timeout(patience):
                await turn
        except BaseException as error:
            if not turn.cancelled():
                self._taken -= 1
                self._call_next()
            elif turn in self._line:
                self._line.remove(turn)
            if isinstance(error, TimeoutError):
                raise Overloaded(f"the server is full: the request's turn did not come in {patience:g} s") from None
            raise
        finally:
            ticket.queued += time.perf_counter() - start

    async def _receive(self, read: _Read, context: Any) -> memoryview:
        read.began, self._reads[read] = time.monotonic(), None
        if not self._is_watching:
            self._is_watching = True
            asyncio.get_running_loop().call_later(_PACE_SECONDS, self._watch)
        try:
            message = await context.read()
        except asyncio.CancelledError:
            if read.error is None or read.task.uncancel():
                raise
            raise read.error from None
        finally:
            del self._reads[read]
        if not isinstance(message, bytes):
            raise MalformedBody("the call ended without a whole message")
        return memoryview(message)

    def _learn(self, size: int) -> None:
        if size > max(_SMALL_BYTES, self._expected // 2):
            self._turns, self._expected, self._expected_until = _FEWEST_TURNS, size, time.monotonic() + _MEMORY_SECONDS
        elif not self._expected and self._turns < _MOST_TURNS:
            self._turns += 1

    def _end_turn(self, read: _Read) -> None:
        if read.has_turn:
            read.has_turn = False
            self._taken -= 1
            self._call_next()

    def _call_next(self) -> None:
        while self._line and self._taken < self._turns:
            if not (turn := self._line.popleft()).cancelled():
                self._taken += 1
                turn.set_result(None)

    def _unclaimed_bytes(self) -> int:
        service = self._service
        return int(self._process.memory_info().rss) - max(service.budget.held, service.buffers.nbytes)

    def _watch(self) -> None:
        now, limit, stall = time.monotonic(), self._service.budget.limit, self._service.settings.stall_timeout
        slow = [read for read in self._reads if now - read.began > _PACE_SECONDS and not read.error]
        unclaimed = self._unclaimed_bytes()
        if not slow:
            self._usual_unclaimed = unclaimed
        excess = unclaimed - self._usual_unclaimed
        for place, read in enumerate(slow):
            if now - read.began > stall:
                read.error = Timeout(f"the message did not arrive within {stall:g} s")
            elif excess > limit // 4 and place >= _FEWEST_TURNS:
                read.error = Overloaded("the server is full of messages that are still arriving")
            elif excess < limit // 8:
                self._end_turn(read)
            if read.error:
                read.task.cancel()
        self._is_watching = bool(self._reads)
        if self._is_watching:
            asyncio.get_running_loop().call_later(_PACE_SECONDS, self._watch)
