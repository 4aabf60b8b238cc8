"""Reads gRPC messages within the budget.

gRPC tells a message's size only once it holds all of it, and a read cannot be paused. So what is rationed is the
start of a read. Until then, flow control keeps all but a window of the message with its sender.

- Two reads are under way at once. More would be no quicker, and any of them may bring a large message.
- Each first claims room for a message as large as the last, and keeps its turn until it has claimed its real size.
- A read that takes long gives up its turn, and later its claim, so that a slow sender holds up nobody. What such reads
  hold shows only in the process's size: as that grows they keep their turns longer, and at last the newest are refused.
"""

import asyncio
import time
from typing import Any

import grpc
import psutil

from padserve.errors import Overloaded, PadError, Timeout
from padserve.formats.grpc.heap import Heap
from padserve.server.grpc.statuses import send_refusal
from padserve.server.grpc.turns import Turns
from padserve.service.budget import MAX_WAITING
from padserve.service.service import Service
from padserve.service.ticket import Ticket

_TURNS = 2
_PACE_SECONDS = 0.02
_SMALL_BYTES = 1 << 16
_LARGE_SHARE = 256
"""A message is large from this share of the budget on."""
_MEMORY_SECONDS = 2.0
"""For how long a large message makes the next ones count as large, and the longest that a read keeps its turn."""
_COPIES = 3
"""As a message is handed over it exists in gRPC's buffers, in pieces, and whole."""


class NoMessageError(Exception):
    """The client left or sent nothing, or gRPC itself has refused the message."""


class _Read:
    __slots__ = ("began", "context", "ending", "error", "has_turn", "ticket")

    def __init__(self, ticket: Ticket, context: Any) -> None:
        self.ticket, self.context, self.began, self.has_turn = ticket, context, 0.0, True
        self.error: PadError | None = None

    def refuse(self, error: PadError) -> None:
        """The status ends the read. Were it cancelled instead, gRPC would leak a message that had just arrived."""
        self.error = error
        self.ending = asyncio.create_task(send_refusal(self.context, self.ticket, error))


class Intake:
    def __init__(self, service: Service) -> None:
        self._service, limit = service, service.budget.limit
        self.window = min(max(limit // 4 // MAX_WAITING, _SMALL_BYTES), 1 << 20)
        """What a sender may send of a message that is not being read."""
        most_waiting = min(max(limit // 4 // self.window, MAX_WAITING // 4), MAX_WAITING)
        self._turns = Turns(_TURNS, most_waiting, max(service.settings.queue_timeout, 0.25))
        self._reads: dict[_Read, None] = {}
        self._expected, self._expected_until = 0, 0.0
        self._process, self._is_watching = psutil.Process(), False
        self._usual_unclaimed = self._least_unclaimed = int(self._process.memory_info().rss)
        self._heap = Heap(limit)

    async def read(self, ticket: Ticket, context: Any) -> None:
        """Gives the ticket its body, and a claim for it."""
        if not self._turns.try_take():
            start = time.perf_counter()
            self._service.waiting_at_doors += 1
            try:
                await self._turns.wait(context.peer())
            finally:
                self._service.waiting_at_doors -= 1
                ticket.queued += time.perf_counter() - start
        read, budget = _Read(ticket, context), self._service.budget
        try:
            if self._expected and time.monotonic() > self._expected_until:
                self._expected = 0
            guess = min(_COPIES * self._expected, budget.limit // 2) or budget.limit // _LARGE_SHARE // 16
            await ticket.reserve(guess)
            self.make_room(self._expected)
            ticket.take_body(await self._receive(read))
            self._learn(size := len(ticket.body))
            self._service.check_body(size)
            if not ticket.try_reserve_just(for_reply := budget.first_claim(size) - size):
                await ticket.reserve(for_reply)
        finally:
            self._end_turn(read)

    def make_room(self, size: int) -> None:
        """Messages lie outside the pool of buffers, so for a large one its idle blocks give way to all claims."""
        budget = self._service.budget
        if size > budget.limit // _LARGE_SHARE:
            self._service.buffers.make_room(min(budget.held, budget.limit))

    async def _receive(self, read: _Read) -> memoryview:
        read.began, self._reads[read] = time.monotonic(), None
        if not self._is_watching:
            self._is_watching, self._usual_unclaimed = True, self._unclaimed_bytes()
            asyncio.get_running_loop().call_later(_PACE_SECONDS, self._watch)
        try:
            message = await read.context.read()
        except grpc.aio.AbortError:
            message = None
        finally:
            del self._reads[read]
        if read.error:
            del message
            await read.ending
            raise read.error.fresh()
        if not isinstance(message, bytes):
            raise NoMessageError
        return memoryview(message)

    def _learn(self, size: int) -> None:
        self._heap.note_message(size)
        if size > max(self._service.budget.limit // _LARGE_SHARE, self._expected // 2):
            self._expected, self._expected_until = size, time.monotonic() + _MEMORY_SECONDS

    def _end_turn(self, read: _Read) -> None:
        if read.has_turn:
            read.has_turn = False
            self._turns.give_back()

    def _unclaimed_bytes(self) -> int:
        """A claim may not have been filled yet, so this is never taken for less than it was at the start."""
        claimed = max(self._service.budget.held, self._service.buffers.nbytes)
        return max(int(self._process.memory_info().rss) - claimed, self._least_unclaimed)

    def _watch(self) -> None:
        now, limit, stall = time.monotonic(), self._service.budget.limit, self._service.settings.stall_timeout
        slow = [read for read in self._reads if now - read.began > _PACE_SECONDS and not read.error]
        unclaimed = self._unclaimed_bytes()
        if not slow:
            self._usual_unclaimed = unclaimed
        excess = unclaimed - self._usual_unclaimed
        for place, read in enumerate(slow):
            if now - read.began > stall:
                read.refuse(Timeout(f"the message did not arrive within {stall:g} s"))
            elif excess > limit // 2 and place >= _TURNS:
                read.refuse(Overloaded("the server is full of messages that are still arriving"))
            elif now - read.began > _MEMORY_SECONDS:
                read.ticket.unreserve()
                self._end_turn(read)
            elif excess < limit // 16:
                self._end_turn(read)
        self._is_watching = bool(self._reads)
        if self._is_watching:
            asyncio.get_running_loop().call_later(_PACE_SECONDS, self._watch)
