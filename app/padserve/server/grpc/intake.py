"""Reads gRPC messages within the budget.

gRPC tells a message's size only once it holds all of it, and a read cannot be paused. So what is rationed is the
start of a read. Until then, flow control keeps all but a window of the message with its sender.

- Two reads are under way at once. More would be no quicker, and any of them may bring a large message.
- Each first claims room for a message as large as the last, and keeps its turn until it has claimed its real size.
- A read that takes long gives up its turn, and later its claim, so that a slow sender holds up nobody. What such reads
  hold shows only in the process's size: as that grows they keep their turns longer, and at last the newest are refused.

Streams have an intake of their own, since an idle stream looks just like a slow sender. One whose last message was
small reads without a turn, and is the last to be refused.
"""

import asyncio
import time
from typing import Any

import grpc
import psutil

from padserve.core.heap import Heap
from padserve.errors import Overloaded, PadError, Timeout
from padserve.server.grpc.statuses import send_refusal
from padserve.server.grpc.turns import Turns
from padserve.service.budget import MAX_WAITING
from padserve.service.service import Service
from padserve.service.ticket import Ticket

_TURNS = 2
_PACE_SECONDS = 0.02
_FIRST_MESSAGE_SECONDS = 2.0
"""Divided among the streams that wait for a message. A new stream counts as idle once its part has passed."""
_SLOW_GROWTH_SECONDS = 32
"""A process that would take longer than this to grow by the whole budget is not growing fast."""
_SMALL_BYTES = 1 << 16
_LARGE_SHARE = 256
"""A message is large from this share of the budget on."""
_MEMORY_SECONDS = 2.0
"""For how long a large message makes the next ones count as large, and the longest that a read keeps its turn."""
_COPIES = 3
"""As a message is handed over it exists in gRPC's buffers, in pieces, and whole."""
_FULL = "the server is full of messages that are still arriving"


class NoMessageError(Exception):
    """The client left or sent nothing, or gRPC itself has refused the message."""


class _Read:
    __slots__ = ("began", "context", "ending", "error", "has_turn", "is_trusted", "pace", "ticket")

    def __init__(self, ticket: Ticket, context: Any, is_trusted: bool) -> None:
        self.ticket, self.context, self.began = ticket, context, 0.0
        self.is_trusted, self.has_turn = is_trusted, not is_trusted
        self.pace = _PACE_SECONDS
        """The read keeps its turn for at least this many seconds."""
        self.error: PadError | None = None

    def refuse(self, error: PadError) -> None:
        """The status ends the read. Were it cancelled instead, gRPC would leak a message that had just arrived."""
        self.error = error
        self.ending = asyncio.create_task(send_refusal(self.context, self.ticket, error))


class Intake:
    def __init__(self, service: Service, is_for_streams: bool = False) -> None:
        self._service, self._is_for_streams, limit = service, is_for_streams, service.budget.limit
        self.window = min(max(limit // 4 // MAX_WAITING, _SMALL_BYTES), 1 << 20)
        """What a sender may send of a message that is not being read."""
        most_waiting = min(max(limit // 4 // self.window, MAX_WAITING // 4), MAX_WAITING)
        self._turns = Turns(_TURNS, most_waiting, max(service.settings.queue_timeout, 0.25))
        self._reads: dict[_Read, None] = {}
        self._expected, self._expected_until = 0, 0.0
        self._process, self._is_watching = psutil.Process(), False
        self._usual_unclaimed = self._recent_unclaimed = self._least_unclaimed = int(self._process.memory_info().rss)
        self._heap, self._measured_at = Heap(limit), time.monotonic()

    async def read(self, ticket: Ticket, context: Any, last_size: int | None = None) -> None:
        """Gives the ticket its body, and a claim for it. `last_size` is that of the message before, in a stream."""
        budget = self._service.budget
        is_trusted = last_size is not None and last_size <= budget.limit // _LARGE_SHARE
        if not is_trusted and not self._turns.try_take():
            await self._wait_for_turn(ticket, context)
        read = _Read(ticket, context, is_trusted)
        try:
            if self._expected and time.monotonic() > self._expected_until:
                self._expected = 0
            if self._is_for_streams and last_size is None:
                read.pace = _FIRST_MESSAGE_SECONDS / (2 + len(self._reads))
            if not is_trusted:
                guess = min(_COPIES * self._expected, budget.limit // 2) or budget.limit // _LARGE_SHARE // 16
                await ticket.reserve(guess)
                self.make_room(self._expected)
            ticket.take_body(await self._receive(read))
            self._learn(size := len(ticket.body))
            self._service.check_body(size)
            if not ticket.try_reserve_just(for_reply := budget.first_claim(size) - size):
                if self._is_for_streams and not read.has_turn and size > budget.limit // _LARGE_SHARE:
                    raise Overloaded(_FULL)  # Any number of them could wait here, and none would be counted.
                await ticket.reserve(for_reply)
        finally:
            self._end_turn(read)

    async def _wait_for_turn(self, ticket: Ticket, context: Any) -> None:
        start = time.perf_counter()
        self._service.waiting_at_doors += 1
        try:
            await self._turns.wait(context.peer())
        finally:
            self._service.waiting_at_doors -= 1
            ticket.queued += time.perf_counter() - start

    def make_room(self, size: int) -> None:
        """Messages lie outside the pool of buffers, so for a large one its idle blocks give way to all claims."""
        budget = self._service.budget
        if size > budget.limit // _LARGE_SHARE:
            self._service.buffers.make_room(min(budget.held, budget.limit))

    async def _receive(self, read: _Read) -> memoryview:
        read.began, self._reads[read] = time.monotonic(), None
        if not self._is_watching:
            self._is_watching = True
            self._measure(has_slow_reads=False)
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
            self._heap.note_message(self._service.budget.limit // 32)  # What had arrived of it.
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

    def _measure(self, has_slow_reads: bool) -> tuple[int, bool]:
        """How much slow reads seem to hold, by the process's size beyond its claims, and whether that grows fast."""
        now, limit = time.monotonic(), self._service.budget.limit
        claimed = max(self._service.budget.held, self._service.buffers.nbytes)
        # A claim may not have been filled yet, so this is never taken for less than it was at the start.
        unclaimed = max(int(self._process.memory_info().rss) - claimed, self._least_unclaimed)
        allowed_growth = int((now - self._measured_at) * limit / _SLOW_GROWTH_SECONDS)
        self._measured_at, self._recent_unclaimed = now, min(unclaimed, self._recent_unclaimed + allowed_growth)
        if not has_slow_reads:
            self._usual_unclaimed = self._recent_unclaimed if self._is_for_streams else unclaimed
        return unclaimed - self._usual_unclaimed, unclaimed - self._recent_unclaimed > limit // 16

    def _watch(self) -> None:
        now, limit, stall = time.monotonic(), self._service.budget.limit, self._service.settings.stall_timeout
        slow = [read for read in self._reads if now - read.began > _PACE_SECONDS and not read.error]
        excess, is_growing = self._measure(bool(slow))
        if self._is_for_streams:
            is_full, is_overfull = excess > limit // 3 and is_growing, excess > 5 * limit // 8
        else:
            is_full, is_overfull = excess > limit // 2, False
        for place, read in enumerate(slow):
            if now - read.began > stall and not self._is_for_streams:
                read.refuse(Timeout(f"the message did not arrive within {stall:g} s"))
            elif is_overfull or (is_full and place >= _TURNS and not read.is_trusted):
                read.refuse(Overloaded(_FULL))
            elif now - read.began > _MEMORY_SECONDS:
                read.ticket.unreserve()
                self._end_turn(read)
            elif (excess < limit // 16 or not is_growing) and now - read.began > read.pace:
                self._end_turn(read)
        self._is_watching = bool(self._reads)
        if self._is_watching:
            asyncio.get_running_loop().call_later(_PACE_SECONDS, self._watch)
