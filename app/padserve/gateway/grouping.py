"""Which of the waiting requests of one kind make the best batch."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.costs import Curve

_OLDEST_FAVOUR = 0.05
"""The oldest request's batch goes first unless a row costs this much more in it than in the best."""
_LATER_WASTE = 1.25
"""How many times as much a row is expected to waste in a later batch as in the best one now."""
_WIDTHS_TRIED = 16
_FIRST_OVERHEAD_ROWS = 2
"""Until there are timings, a call is taken to cost this many rows. That is cheap if wrong, and gives varied batches."""


class Sized(Protocol):
    @property
    def kind(self) -> Hashable:
        """Only requests of one kind share a batch."""

    @property
    def priority(self) -> float:
        """The lowest goes first. It is the same for all of a kind."""

    @property
    def rows(self) -> int: ...

    @property
    def length(self) -> int:
        """The elements in a row. Every row of a batch costs as much as its longest."""

    @property
    def extents(self) -> Sequence[int]:
        """The lengths that `max_elements` counts."""


_Request = TypeVar("_Request", bound=Sized)


class Limits(NamedTuple):
    """Of a batch."""

    max_size: int
    sizes: Sequence[int] = ()
    """In ascending order."""
    max_elements: int | None = None

    def filled(self, rows: int) -> int:
        """The rows of a batch, filler included."""
        return self.sizes[bisect_left(self.sizes, rows)] if self.sizes and rows <= self.sizes[-1] else rows

    def most_rows_of(self, extents: Sequence[int]) -> int:
        """In a batch with these lengths. One row may always go."""
        if self.max_elements is None:
            return self.max_size
        rows = self.max_elements // max(math.prod(extents), 1)
        if self.sizes:
            rows = max([size for size in self.sizes if size <= rows], default=1)
        return max(min(rows, self.max_size), 1)


def choose_batch(
    waiting: Sequence[_Request],
    limits: Limits,
    curve: Curve | None,
    memory_elements: float,
    is_overdue: bool,
    is_busy: bool,
) -> list[_Request]:
    """Shortest first. `waiting` begins with the oldest, which is in the batch if it is overdue.

    A batch of several requests has at most `memory_elements`.
    The model `is_busy` if it has another batch.
    """
    ordered = sorted(waiting, key=attrgetter("length"))
    if len(ordered) > 1:
        ordered = _least_wasteful(ordered, waiting[0], limits, curve, memory_elements, is_overdue, is_busy)
    return ordered if limits.max_elements is None else _within_max_elements(ordered, waiting[0], limits)


def _least_wasteful(
    ordered: list[_Request],
    oldest: _Request,
    limits: Limits,
    curve: Curve | None,
    memory_elements: float,
    is_overdue: bool,
    is_busy: bool,
) -> list[_Request]:
    """Of the runs of neighbours in order of length, the one whose call and padding cost least for each row."""
    row_counts, row_lengths = [request.rows for request in ordered], [request.length for request in ordered]
    mean_length = sum(row_lengths) / len(ordered)
    curve = curve or Curve(_FIRST_OVERHEAD_ROWS * mean_length, 0)
    if (all_rows := sum(row_counts)) <= limits.max_size:
        all_elements = limits.filled(all_rows) * row_lengths[-1]
        padding = curve.of(all_elements) - curve.of(sum(map(int.__mul__, row_counts, row_lengths)))
        # Those left out would need a call of their own. On a busy model there is a next call anyway, to share in.
        if padding < curve.of(0) / (len(ordered) if is_busy else 1) and all_elements <= memory_elements:
            return ordered

    rows, lengths = np.array([[0, *row_counts], [0, *row_lengths]], float)
    rows_before, content_before = rows.cumsum(), (rows * lengths).cumsum()
    # Row `end - 1` of these tables is for the runs that end before request `end`, with a column for each width.
    ends = np.arange(1, len(ordered) + 1)[:, None]
    starts = np.maximum(ends - _widths(min(len(ordered), limits.max_size)), 0)
    taken = rows_before[1:, None] - rows_before[starts]
    filled = np.take(limits.sizes, np.searchsorted(limits.sizes, taken), mode="clip") if limits.sizes else taken
    elements = filled * lengths[1:, None]
    waste = (curve.of(elements) - content_before[1:, None] + content_before[starts]) / taken
    waste[((taken > limits.max_size) | (elements > memory_elements)) & (ends - starts > 1)] = math.inf

    last, width = divmod(int(waste.argmin()), waste.shape[1])
    least, place = waste[last, width], ordered.index(oldest)
    # The oldest may be far longer than the rest. Then a row joins it only if it would waste more in a later batch.
    excess = np.where(starts[place:] <= place, (waste[place:] - _LATER_WASTE * least) * taken[place:], math.inf)
    later, its_width = divmod(int(excess.argmin()), waste.shape[1])
    if is_overdue or waste[place + later, its_width] - least <= _OLDEST_FAVOUR * (least + mean_length):
        last, width = place + later, its_width
    return ordered[starts[last, width] : last + 1]


@lru_cache(1024)
def _widths(widest: int) -> Array:
    """How many requests a run may have, widest first. The waste changes slowly with it, so a few are enough."""
    spread = np.r_[np.geomspace(widest, 1, _WIDTHS_TRIED), np.linspace(widest, 1, _WIDTHS_TRIED // 2)]
    return np.unique(spread.round().astype(int))[::-1]


def _within_max_elements(batch: list[_Request], oldest: _Request, limits: Limits) -> list[_Request]:
    """With two ragged axes, the longest request need not be the longest on both, so each is checked as it is added."""
    first = oldest if oldest in batch else batch[0]
    kept, rows, extents = {first}, first.rows, first.extents
    for request in batch:
        larger = list(map(max, extents, request.extents))
        if request is not first and rows + request.rows <= limits.most_rows_of(larger):
            kept.add(request)
            rows, extents = rows + request.rows, larger
    return [request for request in batch if request in kept]
