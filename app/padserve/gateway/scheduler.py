"""Which waiting requests go next, and when. It knows sizes and the time that it is told, and nothing else."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

from padserve.gateway.costs import Costs
from padserve.gateway.grouping import Limits, Sized, choose_batch

_OVERTAKING_BATCHES = 8
"""Once this many batches, of any kind, have taken later requests, the oldest request is in the next one."""
_MOST_WEIGHED_ROWS = 1024
_LEAD_SECONDS = 0.002
"""About how long a batch takes to reach the model, and its answer to come back."""
_MOST_HELD = 16
"""With more requests waiting, a model left idle by a wrong forecast costs more than a later, fuller batch saves."""
_EXTRA_WAIT_SECONDS = 0.008
"""While the process is busy, a batch that is not full may wait that much longer than `max_wait`."""
_FEW_REQUESTS = 8
"""Only for a batch smaller than this is an idle model kept waiting so."""


class Queued(Sized, Protocol):
    came: float
    serial: int
    """The scheduler sets both."""


_T = TypeVar("_T")
_Request = TypeVar("_Request", bound=Queued)
Choose = Callable[[Sequence[_Request], Callable[[Sequence[_Request]], list[_Request]]], list[_Request]]
"""Picks the batch from the oldest requests of one kind. It is also given a function that finds the best among some."""
_serial_of = attrgetter("serial")


class Slots:
    """The batches that one server has, and may have."""

    def __init__(self, concurrency: int) -> None:
        self.concurrency, self.under_way, self.costs = concurrency, 0, Costs()
        self.room_since = -math.inf

    def finish(self, now: float, is_batching: bool = True) -> None:
        """For each batch that was taken. Only while `is_batching` is it worth waiting for its clients to ask again."""
        if self.under_way == self.concurrency and is_batching:
            self.room_since = now
        self.under_way -= 1


class _Level(Generic[_Request]):
    """The waiting requests of one priority, oldest first."""

    def __init__(self) -> None:
        self.requests: dict[_Request, None] = {}
        self.full_kinds: dict[Hashable, None] = {}
        """Those whose line would fill a batch."""
        self.overtakers = [0] * _OVERTAKING_BATCHES
        """A heap of the highest serials that batches have reached, with one for each batch."""


class _Line(Generic[_Request]):
    """The waiting requests of one kind, oldest first."""

    def __init__(self, level: _Level[_Request]) -> None:
        self.requests: dict[_Request, None] = {}
        self.level, self.rows, self.is_full = level, 0, False


class Scheduler(Generic[_Request]):
    """Call `take` at the time that is `due`. Both speak of `slots`, which the caller may change at any time."""

    def __init__(self, limits: Limits, max_wait: float, slots: Slots) -> None:
        self.limits, self.max_wait, self.slots = limits, max_wait, slots
        self.memory_elements = math.inf
        """The most that memory allows a batch of several requests."""
        self._lines: dict[Hashable, _Line[_Request]] = {}
        self._levels: dict[float, _Level[_Request]] = {}
        self._count = self._arrivals = self._full_lines = 0
        self._batches_by_priority = 0
        """How many in a row have gone ahead of the oldest request for their priority alone."""

    def __len__(self) -> int:
        return self._count

    def add(self, request: _Request, now: float) -> bool:
        """Returns whether `due` may have changed."""
        request.came = now
        request.serial = self._arrivals = self._arrivals + 1
        self._count += 1
        if (line := self._lines.get(request.kind)) is None:
            line = self._lines[request.kind] = _Line(self._levels.setdefault(request.priority, _Level()))
        line.requests[request] = line.level.requests[request] = None
        line.rows += request.rows
        if not line.is_full and line.rows >= self.limits.max_size:
            line.is_full, line.level.full_kinds[request.kind] = True, None
            self._full_lines += 1
            return True
        return self._count in (1, _MOST_HELD + 1)

    def remove(self, request: _Request) -> None:
        """Does nothing if it is not waiting."""
        if (line := self._lines.get(request.kind)) and request in line.requests:
            self._remove_all(line, [request])

    def _remove_all(self, line: _Line[_Request], requests: Sequence[_Request]) -> None:
        level, kind = line.level, requests[0].kind
        for request in requests:
            del line.requests[request], level.requests[request]
            line.rows -= request.rows
        self._count -= len(requests)
        if line.is_full and line.rows < self.limits.max_size:
            line.is_full = False
            del level.full_kinds[kind]
            self._full_lines -= 1
        if not line.requests:
            del self._lines[kind]
        if not level.requests:
            del self._levels[requests[0].priority]

    def expire(self, came_before: float) -> list[_Request]:
        def is_old(request: _Request) -> bool:
            return request.came < came_before

        expired = [request for level in self._levels.values() for request in takewhile(is_old, level.requests)]
        for request in expired:
            self.remove(request)
        return expired

    @property
    def oldest(self) -> _Request:
        return min((_first(level.requests) for level in self._levels.values()), key=_serial_of)

    @property
    def newest(self) -> _Request | None:
        return max((_first(reversed(level.requests)) for level in self._levels.values()), key=_serial_of, default=None)

    @property
    def due(self) -> float | None:
        """When a batch may next go. None while nothing waits, or no slot is free."""
        if self.slots.under_way >= self.slots.concurrency or not self._count:
            return None
        return self.oldest.came if self._full_lines else self._end_of_wait(self.oldest.came)

    def could_gather(self, now: float) -> bool:
        """Whether the next batch would not be full, and its requests have not waited long."""
        has_room = self._count > 0 and not self._full_lines
        is_worth_it = has_room and (self.slots.under_way > 0 or self._count < _FEW_REQUESTS)
        return is_worth_it and self.max_wait > 0 and now < self.oldest.came + self.max_wait + _EXTRA_WAIT_SECONDS

    def take(self, now: float, choose: Choose[_Request] | None = None) -> list[_Request]:
        """The next batch, shortest first. Empty if none is due."""
        if (due := self.due) is None or due > now:
            return []
        level, is_overdue = self._next_level()
        oldest = _first(level.requests)
        is_overdue = is_overdue or level.overtakers[0] > oldest.serial
        may_wait = level.full_kinds and not is_overdue and now < self._end_of_wait(oldest.came)
        line = self._lines[_first(level.full_kinds) if may_wait else oldest.kind]
        share = max(_MOST_WEIGHED_ROWS, self.limits.max_size) / line.rows
        weighed = list(islice(line.requests, max(math.ceil(share * len(line.requests)), 2)))
        curve, is_busy = self.slots.costs.charged, self.slots.under_way > 0

        def best_batch_of(requests: Sequence[_Request]) -> list[_Request]:
            return choose_batch(requests, self.limits, curve, self.memory_elements, is_overdue, is_busy)

        batch = choose(weighed, best_batch_of) if choose else best_batch_of(weighed)
        heapq.heappushpop(level.overtakers, max(map(_serial_of, batch)))
        self._remove_all(line, batch)
        self.slots.under_way += 1
        return batch

    def _next_level(self) -> tuple[_Level[_Request], bool]:
        """The most urgent, except that the oldest request has every ninth batch. Also, whether this is that one."""
        oldest, urgent = self.oldest, min(self._levels)
        if oldest.priority == urgent or self._batches_by_priority == _OVERTAKING_BATCHES:
            self._batches_by_priority = 0
            return self._levels[oldest.priority], oldest.priority != urgent
        self._batches_by_priority += 1
        return self._levels[urgent], False

    def _end_of_wait(self, came: float) -> float:
        """Until when a request waits for others to share its batch."""
        slots = self.slots
        if not slots.under_way:
            return came + self.max_wait
        if self._count <= _MOST_HELD and (busy_until := slots.costs.busy_until) is not None:
            # Sent sooner, the batch would only wait there, and grow no more.
            return max(came + self.max_wait, busy_until - _LEAD_SECONDS)
        return max(came, slots.room_since) + self.max_wait  # The clients that were just answered may ask again.


def _first(items: Iterable[_T]) -> _T:
    return next(iter(items))
