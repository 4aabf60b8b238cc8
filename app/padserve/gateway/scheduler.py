"""Which waiting requests go together, and when. It knows sizes and the time that it is told, and nothing else."""

import heapq
import math
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from padserve.gateway.costs import Costs

_OVERTAKING_BATCHES = 8
"""Once this many batches, of any kind, have taken later requests, the oldest request is in the next one."""
_OLDEST_FAVOUR = 0.05
"""The oldest request's batch goes first unless a row costs this much more in it than in the best."""
_MOST_WEIGHED, _MOST_WIDTHS = 512, 64
_FIRST_OVERHEAD_ROWS = 2
"""Until there are timings, a call is taken to cost this many rows. That is cheap if wrong, and gives varied batches."""
_ENDLESS_OVERHEAD = 1e12


class Sized(Protocol):
    @property
    def kind(self) -> Hashable:
        """Only requests of one kind share a batch."""

    @property
    def rows(self) -> int: ...

    @property
    def length(self) -> int:
        """The elements in a row. Every row of a batch costs as much as its longest."""


_Request = TypeVar("_Request", bound=Sized)


class _Arrival(NamedTuple):
    time: float
    serial: int


class _Line(Generic[_Request]):
    """The waiting requests of one kind, oldest first."""

    def __init__(self) -> None:
        self.requests: OrderedDict[_Request, None] = OrderedDict()
        self.rows = 0


class Scheduler(Generic[_Request]):
    """Call `take` at the time that is `due`, and `finish` for each batch that it gave."""

    def __init__(self, max_size: int, max_wait: float, concurrency: int, sizes: Sequence[int] = ()) -> None:
        self.max_size, self.max_wait, self.concurrency, self.sizes = max_size, max_wait, concurrency, sorted(sizes)
        self.costs = Costs()
        self.max_elements = math.inf
        """Of a batch of several requests."""
        self.under_way = 0
        self._waiting: OrderedDict[_Request, _Arrival] = OrderedDict()
        self._lines: dict[Hashable, _Line[_Request]] = {}
        self._full_kinds: dict[Hashable, None] = {}
        """Those whose line would fill a batch."""
        self._arrivals = 0
        self._overtakers = [0] * _OVERTAKING_BATCHES
        """A heap of the highest serials that batches have reached, with one for each batch."""
        self._room_since = -math.inf

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, request: _Request, now: float) -> bool:
        """Returns whether `due` may have changed."""
        self._arrivals += 1
        self._waiting[request] = _Arrival(now, self._arrivals)
        line = self._lines.get(request.kind) or self._lines.setdefault(request.kind, _Line())
        line.requests[request] = None
        line.rows += request.rows
        if line.rows >= self.max_size:
            self._full_kinds[request.kind] = None
        return self.under_way < self.concurrency and (len(self._waiting) == 1 or line.rows >= self.max_size)

    def remove(self, request: _Request) -> None:
        """Does nothing if it is not waiting."""
        if self._waiting.pop(request, None):
            line = self._lines[request.kind]
            del line.requests[request]
            line.rows -= request.rows
            if line.rows < self.max_size:
                self._full_kinds.pop(request.kind, None)
            if not line.requests:
                del self._lines[request.kind]

    def expire(self, came_before: float) -> list[_Request]:
        expired = list(takewhile(lambda request: self._waiting[request].time < came_before, self._waiting))
        for request in expired:
            self.remove(request)
        return expired

    @property
    def newest(self) -> _Request | None:
        return next(reversed(self._waiting), None)

    @property
    def due(self) -> float | None:
        """When a batch may next go. None while nothing waits, or the upstream has no room."""
        if self.under_way >= self.concurrency or not self._waiting:
            return None
        return self._waiting[self._oldest].time if self._full_kinds else self._end_of_wait

    def take(self, now: float) -> list[_Request]:
        """The next batch, shortest first. Empty if none is due."""
        if (due := self.due) is None or due > now:
            return []
        is_overdue = self._overtakers[0] > self._waiting[self._oldest].serial
        kind = self._oldest.kind if is_overdue or self._end_of_wait <= now else next(iter(self._full_kinds))
        batch = self._choose(self._lines[kind], is_overdue)
        heapq.heappushpop(self._overtakers, max([self._waiting[request].serial for request in batch]))
        for request in batch:
            self.remove(request)
        self.under_way += 1
        return batch

    def finish(self, now: float) -> None:
        if self.under_way == self.concurrency:
            self._room_since = now
        self.under_way -= 1

    def filled(self, rows: int) -> int:
        """The rows of a batch, filler included."""
        return self.sizes[bisect_left(self.sizes, rows)] if self.sizes else rows

    @property
    def _oldest(self) -> _Request:
        return next(iter(self._waiting))

    @property
    def _end_of_wait(self) -> float:
        """Until when the oldest request waits for company.

        While another batch keeps the upstream busy, the clients that were just answered get time to ask again.
        """
        return max(self._waiting[self._oldest].time, self._room_since if self.under_way else -math.inf) + self.max_wait

    def _choose(self, line: _Line[_Request], is_overdue: bool) -> list[_Request]:
        """Of the runs of neighbours in order of length, the one that wastes least for each row.

        What a batch wastes is the cost of a call and of its padding. If the line's oldest is overdue, it is in the run.
        """
        oldest = next(iter(line.requests))
        ordered = sorted(islice(line.requests, max(_MOST_WEIGHED, self.max_size)), key=attrgetter("length"))
        if len(ordered) == 1:
            return ordered
        rows, lengths = np.array([(request.rows, request.length) for request in ordered], float).T
        rows_before, content_before = (np.concatenate([[0], np.cumsum(each)]) for each in (rows, rows * lengths))
        widest = min(len(ordered), self.max_size)
        widths = np.linspace(widest, 1, min(widest, _MOST_WIDTHS)).astype(int)
        ends = np.arange(1, len(ordered) + 1)[:, None]
        starts = np.maximum(ends - widths, 0)
        taken = rows_before[ends] - rows_before[starts]
        filled = np.take(self.sizes, np.searchsorted(self.sizes, taken), mode="clip") if self.sizes else taken
        elements = filled * lengths[:, None]
        overhead = _FIRST_OVERHEAD_ROWS * lengths.mean() if self.costs.overhead is None else self.costs.overhead
        overhead = min(max(overhead, 1.0), _ENDLESS_OVERHEAD)
        waste = (overhead + elements - (content_before[ends] - content_before[starts])) / taken
        waste[(taken > self.max_size) | ((elements > self.max_elements) & (ends - starts > 1))] = math.inf

        place = ordered.index(oldest)
        with_oldest = np.where((starts <= place) & (place < ends), waste, math.inf)
        if is_overdue or with_oldest.min() - waste.min() <= _OLDEST_FAVOUR * (waste.min() + lengths.mean()):
            waste = with_oldest
        last, width = np.unravel_index(waste.argmin(), waste.shape)
        return ordered[starts[last, width] : last + 1]
