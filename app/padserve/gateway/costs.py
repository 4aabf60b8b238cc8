"""What a batch costs one server, as `seconds = a + b * elements`, fitted to its own timings."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array

_REMEMBERED, _LEAST_SAMPLES, _REFIT_EVERY = 64, 4, 16
_LEAST_SPREAD = 1.25
"""Two batches closer in size than this say little about the slope."""
_INDEPENDENT, _IN_TURN, _SHARING = range(3)
"""The ways in which a server may run batches that it has at the same time."""
_CLEARLY_BETTER = 0.7
"""Batches that hardly overlap fit every way alike, so another way is believed only for this much less misfit."""


@dataclass(eq=False)
class Timing:
    """Of a batch that the server has."""

    sent: float
    elements: int
    shared_seconds: float = 0.0


class _Line(NamedTuple):
    misfit: float
    intercept: float
    slope: float


class Costs:
    """A batch's latency may include its wait behind another. So each is timed in all three ways, and the way that fits
    a line best is believed."""

    def __init__(self) -> None:
        self.overhead: float | None = None
        """`a / b`: how many elements cost as much as a call does. None until the timings say."""
        self._way, self._line = _INDEPENDENT, _Line(0, 0, 0)
        self._under_way: list[Timing] = []
        self._last_event = self._last_reply = -math.inf
        self._samples: deque[tuple[int, float, float, float]] = deque(maxlen=_REMEMBERED)
        self._count = 0

    @property
    def busy_until(self) -> float | None:
        """When the server should be done with what it has. None unless a further batch would have to wait for that."""
        if self._way == _INDEPENDENT or not self._under_way:
            return None
        seconds = sum([self._line.intercept + self._line.slope * timing.elements for timing in self._under_way])
        return max(self._under_way[0].sent, self._last_reply) + seconds

    def begin(self, now: float, elements: int) -> Timing:
        self._share_until(now)
        self._under_way.append(Timing(now, elements))
        return self._under_way[-1]

    def end(self, timing: Timing, now: float, is_usual: bool) -> None:
        """A batch that failed or was halved says nothing about the costs."""
        self._share_until(now)
        self._under_way.remove(timing)
        in_turn, self._last_reply = now - max(timing.sent, self._last_reply), now
        if is_usual:
            self._samples.append((timing.elements, now - timing.sent, in_turn, timing.shared_seconds))
            self._count += 1
            if _LEAST_SAMPLES <= self._count < 2 * _REFIT_EVERY or self._count % _REFIT_EVERY == 0:
                self._refit()

    def _share_until(self, now: float) -> None:
        for timing in self._under_way:
            timing.shared_seconds += (now - self._last_event) / len(self._under_way)
        self._last_event = now

    def _refit(self) -> None:
        elements, *by_way = np.array(self._samples).T
        larger, smaller = np.nonzero(elements[:, None] > _LEAST_SPREAD * elements)
        if len(larger) >= len(elements) // 2:
            lines = [_fit(elements, seconds, larger, smaller) for seconds in by_way]
            if min(lines).misfit < _CLEARLY_BETTER * lines[self._way].misfit:
                self._way = lines.index(min(lines))
            self._line = _, a, b = lines[self._way]
            self.overhead = max(a, 0.0) / b if b > 0 else math.inf


def _fit(x: Array, y: Array, larger: Array, smaller: Array) -> _Line:
    """By medians, so that a warm-up or a pause does not move it."""
    slope = _median((y[larger] - y[smaller]) / (x[larger] - x[smaller]))
    intercept = _median(y - slope * x)
    return _Line(_median(abs(y - intercept - slope * x)), intercept, slope)


def _median(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
