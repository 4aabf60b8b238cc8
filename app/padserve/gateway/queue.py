"""A gateway model's queue. Every door adds entries to it, and all other work is done once for a batch."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from functools import partial
from typing import Any

from padserve.errors import Overloaded
from padserve.gateway.checking import Checker, Trial
from padserve.gateway.delivery import Courier, OnAnswer
from padserve.gateway.entry import Entry
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.rule import RuleFile
from padserve.gateway.scheduler import Scheduler, Slots
from padserve.gateway.upstreams.replicas import Replica, Replicas
from padserve.gateway.versions import Versions
from padserve.service.budget import Share
from padserve.service.service import Service

_BEHIND_SHARE, _GATHERING_SECONDS = 0.7, 0.001
"""While the event loop is this busy, more requests lie unread, and small batches would take the time to read them."""
_SATURATED_SHARE, _LEAST_CALL_SECONDS = 0.85, 0.012
"""While it stays this busy, it is the bottleneck, and its own delays make a fast upstream's elements seem dear."""


class _Load:
    """The share of the time that this thread spends on the CPU."""

    def __init__(self) -> None:
        self._sampled = time.perf_counter(), time.thread_time()

    def exceeds(self, share: float) -> bool:
        """Each call measures the time since the one before."""
        (then, cpu_then), self._sampled = self._sampled, (time.perf_counter(), time.thread_time())
        now, cpu_now = self._sampled
        return cpu_now - cpu_then > share * (now - then)


class Queue:
    def __init__(
        self, service: Service, file: RuleFile, replicas: Replicas, versions: Versions, metrics: GatewayMetrics
    ) -> None:
        upstream, self._service, self._replicas = file.rule.upstream, service, replicas
        self._slots = {replica: Slots(upstream.concurrency) for replica in replicas}
        self.most_batches = len(replicas) * upstream.concurrency
        """How many can be under way at once."""
        self.checker = Checker(service, file, replicas, metrics)
        self._courier = Courier(service, file, versions, metrics, self.checker, self.most_batches, self.add)
        self._max_wait = file.rule.batch.max_wait_ms / 1000
        self._patience = service.settings.queue_timeout + upstream.timeout + self._max_wait
        self._schedulers: dict[str, Scheduler[Entry]] = {}
        """One for each version that requests wait for, since not every replica need have it."""
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | None = None
        self._since_dispatch, self._since_upkeep = _Load(), _Load()
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return sum(map(len, self._schedulers.values()))

    def add(self, entry: Entry) -> None:
        agreement = entry.agreement
        if (scheduler := self._schedulers.get(agreement.version)) is None:
            slots = self._slots[self._replicas[0]]
            scheduler = self._schedulers[agreement.version] = Scheduler(agreement.limits, self._max_wait, slots)
        scheduler.limits = agreement.limits
        if scheduler.add(entry, time.perf_counter()):
            self._set_timer()

    def withdraw(self, entry: Entry) -> None:
        """For an entry whose client no longer waits. It need not be in the queue any more."""
        entry.is_waiting = False
        if scheduler := self._schedulers.get(entry.agreement.version):
            scheduler.remove(entry)
        entry.inputs, entry.untrimmed = {}, None  # A batch that is still out must not keep the inputs.

    def keep_up(self, share: Share) -> None:
        """Refuses the requests that have waited too long, and the newest while others wait for the model's memory."""
        owed, refused = self._service.budget.owed_by(share), set()
        for scheduler in list(self._schedulers.values()):
            for entry in scheduler.expire(time.perf_counter() - self._patience):
                entry.settle(Overloaded(f"the upstream had no room for this request within {self._patience:g} s"))
            while owed > 0 and (newest := scheduler.newest):
                ticket = newest.open_ticket()
                owed -= 0 if ticket in refused else ticket.claim.size
                refused.add(ticket)
                scheduler.remove(newest)
                newest.settle(Overloaded("the server is full of requests that wait for this model's upstream"))
        self._schedulers = {version: scheduler for version, scheduler in self._schedulers.items() if scheduler}
        is_saturated = self._since_upkeep.exceeds(_SATURATED_SHARE)
        for slots in self._slots.values():
            slots.costs.least_seconds = _LEAST_CALL_SECONDS if is_saturated else 0
        self._set_timer()  # A replica may have come back.

    async def close(self) -> None:
        for scheduler in list(self._schedulers.values()):
            for entry in scheduler.expire(float("inf")):
                entry.settle(Overloaded("the server is stopping"))
        if self._timer:
            self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.checker.close()

    def _next_batches(self) -> Iterator[tuple[float, Scheduler[Entry], Replica]]:
        """For each version, when its next batch is due and where that would go."""
        for version, scheduler in self._schedulers.items():
            if scheduler:
                replica = min(self._replicas.serving(version), key=lambda replica: self._slots[replica].under_way)
                scheduler.slots = self._slots[replica]
                if (due := scheduler.due) is not None:
                    yield due, scheduler, replica

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        due = min((due for due, _, _ in self._next_batches()), default=None)
        self._timer = None if due is None else self._loop.call_later(due - time.perf_counter(), self._dispatch, due)

    def _dispatch(self, timer_due: float = 0) -> None:
        """The loop's timers count whole milliseconds, so this may be called a little before `timer_due`."""
        is_behind = self._since_dispatch.exceeds(_BEHIND_SHARE) and len(self) > 0
        if is_behind and all(each.could_gather(time.perf_counter()) for each in self._schedulers.values()):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(_GATHERING_SECONDS, self._dispatch)
            return
        while True:
            now = max(timer_due, time.perf_counter())
            ready = [(scheduler, replica) for due, scheduler, replica in self._next_batches() if due <= now]
            if not ready:
                break
            scheduler, replica = min(ready, key=lambda pair: pair[0].oldest.came)
            scheduler.memory_elements = self._courier.memory_elements
            scheduler.take(now, partial(self._begin, scheduler, replica))
        self._set_timer()

    def _begin(
        self,
        scheduler: Scheduler[Entry],
        replica: Replica,
        waiting: Sequence[Entry],
        best_batch_of: Callable[[Sequence[Entry]], list[Entry]],
    ) -> list[Entry]:
        """Sends off some of the waiting entries of one kind, as far as the proof allows, and returns those."""
        is_usual = self.checker.allows_all(replica, waiting)
        if not is_usual and (trial := self.checker.begin_trial(replica, waiting)):
            self._start(replica, partial(self._run_trial, replica, trial), elements=0, is_batching=False)
            return trial.members
        allowed = waiting if is_usual else self.checker.allowed(replica, waiting)
        entries = best_batch_of(allowed) if allowed else [waiting[0]]
        if not allowed:
            entries[0].untrim()
        self.checker.note_batch(entries, is_kept_apart=len(scheduler) > (len(waiting) if allowed else 1))
        elements = scheduler.limits.filled(sum([entry.rows for entry in entries])) * entries[-1].plan.length
        self._start(replica, partial(self._courier.deliver, replica, entries), elements, is_batching=bool(allowed))
        return entries

    async def _run_trial(self, replica: Replica, trial: Trial, on_answer: OnAnswer) -> None:
        """A trial is several calls, so it reports no answer, and keeps its slot to the end."""
        await self.checker.run_trial(trial, partial(self._courier.deliver, replica))

    def _start(
        self, replica: Replica, work: Callable[[OnAnswer], Coroutine[Any, Any, None]], elements: int, is_batching: bool
    ) -> None:
        """The slot is free once `work` reports an answer, whose time then tells what calls cost, or once it ends."""
        slots = self._slots[replica]
        timing = slots.costs.begin(time.perf_counter(), elements)

        def free_slot(is_usual: bool = True) -> None:
            if timing in slots.costs.under_way:
                slots.costs.end(timing, now := time.perf_counter(), is_usual)
                slots.finish(now, is_batching)
                self._dispatch()

        task = asyncio.create_task(work(free_slot))
        task.add_done_callback(lambda _: free_slot(is_usual=False))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
