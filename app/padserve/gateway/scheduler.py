"""Which waiting requests go together, and when. It knows sizes and the time that it is told, and nothing else."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Generic, Protocol, TypeVar

import numpy as np

from padserve.gateway.costs import Costs

_OVERTAKING_BATCHES = 8
"""Once later requests enough for this many full batches have gone before it, a request is in the next one."""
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


class _Line(Generic[_Request]):
    """The waiting requests of one kind, oldest first."""

    def __init__(self) -> None:
        self.waiting: dict[_Request, tuple[float, int]] = {}
        """When each came, and how many had joined before it."""
        self.rows = self.joined = 0

    @property
    def since(self) -> float:
        return next(iter(self.waiting.values()))[0]

    @property
    def overtaken(self) -> int:
        """How many later requests have left before the oldest."""
        return self.joined - len(self.waiting) - next(iter(self.waiting.values()))[1]


class Scheduler(Generic[_Request]):
    """Call `take` at the time that is `due`, and `finish` for each batch that it gave."""

    def __init__(self, max_size: int, max_wait: float, concurrency: int, sizes: Sequence[int] = ()) -> None:
        self.max_size, self.max_wait, self.concurrency, self.sizes = max_size, max_wait, concurrency, sorted(sizes)
        self.costs = Costs()
        self.max_elements = math.inf
        """Of a batch of several requests."""
        self.under_way = 0
        self._lines: dict[Hashable, _Line[_Request]] = {}
        self._room_since = -math.inf

    def __len__(self) -> int:
        return sum(len(line.waiting) for line in self._lines.values())

    def add(self, request: _Request, now: float) -> bool:
        """Returns whether `due` may have changed."""
        line = self._lines.get(request.kind) or self._lines.setdefault(request.kind, _Line())
        line.waiting[request] = now, line.joined
        line.joined += 1
        line.rows += request.rows
        return self.under_way < self.concurrency and (len(line.waiting) == 1 or line.rows >= self.max_size)

    def remove(self, request: _Request) -> None:
        """Does nothing if it is not waiting."""
        line = self._lines.get(request.kind)
        if line and line.waiting.pop(request, None):
            line.rows -= request.rows
            if not line.waiting:
                del self._lines[request.kind]

    def expire(self, came_before: float) -> list[_Request]:
        stale = [line for line in self._lines.values() if line.since < came_before]
        expired = [request for line in stale for request, (came, _) in line.waiting.items() if came < came_before]
        for request in expired:
            self.remove(request)
        return expired

    @property
    def due(self) -> float | None:
        """When a batch may next go. None while nothing waits, or the upstream has no room."""
        if self.under_way >= self.concurrency:
            return None
        return min(map(self._due, self._lines.values()), default=None)

    def take(self, now: float) -> list[_Request]:
        """The next batch, shortest first. Empty if none is due."""
        ready = [line for line in self._lines.values() if self._due(line) <= now]
        if not ready or self.under_way >= self.concurrency:
            return []
        batch = self._choose(min(ready, key=lambda line: line.since))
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

    def _due(self, line: _Line[_Request]) -> float:
        """While another batch keeps the upstream busy, the clients that were just answered get time to ask again."""
        if line.rows >= self.max_size:
            return line.since
        return max(line.since, self._room_since if self.under_way else -math.inf) + self.max_wait

    def _choose(self, line: _Line[_Request]) -> list[_Request]:
        """Of the runs of neighbours in order of length, the one that wastes least for each row.

        What a batch wastes is the cost of a call and of its padding.
        """
        oldest = next(iter(line.waiting))
        ordered = sorted(islice(line.waiting, max(_MOST_WEIGHED, self.max_size)), key=lambda request: request.length)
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
        is_overdue = line.overtaken >= _OVERTAKING_BATCHES * self.max_size
        if is_overdue or with_oldest.min() - waste.min() <= _OLDEST_FAVOUR * (waste.min() + lengths.mean()):
            waste = with_oldest
        last, width = np.unravel_index(waste.argmin(), waste.shape)
        return ordered[starts[last, width] : last + 1]
