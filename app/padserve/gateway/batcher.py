"""A gateway model's line: requests wait in it, and are sent off in batches."""

import asyncio
import time
from collections.abc import Sequence

from padserve.errors import Overloaded, PadError
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Answer
from padserve.gateway.costs import Timing
from padserve.gateway.forwarding import Forwarder, Waiting
from padserve.gateway.grouping import Limits
from padserve.gateway.request import Request
from padserve.gateway.rule import Rule
from padserve.gateway.scheduler import Scheduler
from padserve.gateway.upstreams.replicas import Replica, Replicas, least_busy
from padserve.service.budget import Share
from padserve.service.service import Service
from padserve.service.ticket import Ticket


class Batcher:
    def __init__(self, service: Service, rule: Rule, replicas: Replicas, forwarder: Forwarder) -> None:
        self._service, self._replicas, self._forwarder = service, replicas, forwarder
        self._scheduler: Scheduler[Waiting] = Scheduler(Limits(1), rule.batch.max_wait_ms / 1000, replicas[0].lane)
        self._patience = service.settings.queue_timeout + rule.upstream.timeout + self._scheduler.max_wait
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._scheduler)

    async def submit(self, ticket: Ticket, agreement: Agreement, requests: Sequence[Request]) -> list[Answer]:
        """Each one's rows of the upstream's outputs, which the ticket then holds. If one fails, they all do."""
        scheduler, now, line, has_changed = self._scheduler, time.perf_counter(), [], False
        scheduler.limits = agreement.limits
        for request in requests:
            line.append(waiting := Waiting(request, agreement, ticket, self._loop.create_future(), now))
            has_changed |= scheduler.add(waiting, now)
        if has_changed:
            self._set_timer()
        try:
            answers = []
            for waiting in line:
                if isinstance(answer := await waiting.answer, PadError):
                    raise answer.fresh()
                answers.append(answer)
            return answers
        finally:
            for waiting in line:
                scheduler.remove(waiting)
                waiting.answer.cancel()
                del waiting.request  # A batch that is still out must not keep its inputs.

    def keep_up(self, share: Share) -> None:
        """Refuses the requests that have waited too long, and the newest while others wait for the model's memory."""
        for waiting in self._scheduler.expire(time.perf_counter() - self._patience):
            waiting.settle(Overloaded(f"the upstream had no room for this request within {self._patience:g} s"))
        owed, refused = self._service.budget.owed_by(share), set()
        while owed > 0 and (newest := self._scheduler.newest):
            owed -= 0 if newest.ticket in refused else newest.ticket.claim.size
            refused.add(newest.ticket)
            self._scheduler.remove(newest)
            newest.settle(Overloaded("the server is full of requests that wait for this model's upstream"))
        self._set_timer()  # A replica may have come back.

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _aim(self) -> Replica:
        """Tells the scheduler where the next batch would go, and what it may hold."""
        replica = least_busy(self._replicas)
        self._scheduler.lane = replica.lane
        self._scheduler.memory_elements = self._forwarder.memory_elements
        self._scheduler.isolates = self._forwarder.audit.isolates
        return replica

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._aim()
        due = self._scheduler.due
        self._timer = None if due is None else self._loop.call_later(due - time.perf_counter(), self._dispatch, due)

    def _dispatch(self, due: float) -> None:
        """The loop's timers count whole milliseconds, so this may be called a little before `due`."""
        while True:
            replica, now = self._aim(), time.perf_counter()
            if not (batch := self._scheduler.take(max(due, now))):
                break
            rows = self._scheduler.limits.filled(sum([waiting.rows for waiting in batch]))
            timing = replica.lane.costs.begin(now, rows * batch[-1].length)
            task = asyncio.create_task(self._forward(replica, batch, timing))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._set_timer()

    async def _forward(self, replica: Replica, batch: list[Waiting], timing: Timing) -> None:
        is_usual = await self._forwarder.forward(replica, batch)
        replica.lane.costs.end(timing, now := time.perf_counter(), is_usual)
        replica.lane.finish(now)
        self._dispatch(0)
