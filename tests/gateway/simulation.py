"""Clients, the scheduler and an upstream, on a clock that only moves from one event to the next."""

import heapq
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from padserve.gateway.grouping import Limits
from padserve.gateway.scheduler import Scheduler, Slots


@dataclass(eq=False)
class Request:
    length: int
    rows: int = 1
    kind: object = None
    came: float = 0.0
    priority: float = math.inf

    @property
    def extents(self):
        return [self.length]


def scheduler_of(max_size, max_wait, concurrency, sizes=(), max_elements=None):
    return Scheduler(Limits(max_size, sizes, max_elements), max_wait, Slots(concurrency))


@dataclass
class Outcome:
    answered: int = 0
    seconds: float = 0.0
    longest_wait: float = 0.0
    batches: list = field(default_factory=list)

    @property
    def rate(self):
        return self.answered / self.seconds


def sentence_lengths(seed=0):
    """Log-normal, with a mean of 52 and at most 512."""
    rng = np.random.default_rng(seed)
    while True:
        yield from np.clip(rng.lognormal(math.log(52) - 0.32, 0.8, 1000).round(), 1, 512).astype(int).tolist()


def simulate(scheduler, cost, clients, count=4000, in_turn=True, lengths=None, think=0.001, start=0.0):
    """Each client asks again `think` seconds after its answer. `cost` gives the seconds for a batch's elements.

    Batches run in turn, or else share the server's time, or with None are each as quick as they would be alone.
    """
    lengths, outcome, order = lengths or sentence_lengths(), Outcome(), itertools.count()
    arrivals, running, now = [(start, next(order)) for _ in range(clients)], [], start
    while outcome.answered < count:
        served = running[:1] if in_turn else running
        slowness = 1 if in_turn is None else max(len(served), 1)
        done_at = now + min((job[0] for job in served), default=math.inf) * slowness
        due = math.inf if scheduler.due is None else max(scheduler.due, now)
        then = min(done_at, due, arrivals[0][0] if arrivals else math.inf)
        for job in served:
            job[0] -= (then - now) / slowness
        now = then
        if now == done_at:
            job = min(served, key=lambda job: job[0])
            running.remove(job)
            _, timing, elements, batch = job
            scheduler.slots.costs.end(timing, now, True)
            scheduler.slots.finish(now)
            outcome.answered += len(batch)
            for index in range(len(batch)):
                heapq.heappush(arrivals, (now + think * (1 + index / 16), next(order)))
        elif arrivals and arrivals[0][0] == now:
            heapq.heappop(arrivals)
            scheduler.add(Request(next(lengths), came=now), now)
        else:
            batch = scheduler.take(now)
            elements = scheduler.limits.filled(len(batch)) * batch[-1].length
            running.append([cost(elements), scheduler.slots.costs.begin(now, elements), elements, batch])
            outcome.batches.append(batch)
            outcome.longest_wait = max(outcome.longest_wait, *(now - request.came for request in batch))
    outcome.seconds = now - start
    return outcome
