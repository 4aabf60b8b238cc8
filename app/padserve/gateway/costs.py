"""What a batch costs the upstream, as `seconds = a + b * elements`, fitted to its own timings."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from padserve.core.dtypes import Array

_REMEMBERED, _LEAST_SAMPLES, _REFIT_EVERY = 64, 4, 16
_LEAST_SPREAD = 1.25
"""Two batches closer in size than this say little about the slope."""


@dataclass(eq=False)
class Timing:
    """Of a batch that the upstream has."""

    sent: float
    shared_seconds: float = 0.0


class Costs:
    """A batch's latency includes its wait behind another. A server may run its batches in turn or side by side, so each
    is timed both ways, and the way that fits a line better is believed."""

    def __init__(self) -> None:
        self.overhead: float | None = None
        """`a / b`: how many elements cost as much as a call does. None until the timings say."""
        self._under_way: list[Timing] = []
        self._last_event = self._last_reply = -math.inf
        self._samples: deque[tuple[int, float, float]] = deque(maxlen=_REMEMBERED)
        self._count = 0

    def begin(self, now: float) -> Timing:
        self._share_until(now)
        self._under_way.append(Timing(now))
        return self._under_way[-1]

    def end(self, timing: Timing, now: float, elements: int | None) -> None:
        """`elements` is None for a batch that failed."""
        self._share_until(now)
        self._under_way.remove(timing)
        in_turn, self._last_reply = now - max(timing.sent, self._last_reply), now
        if elements is not None:
            self._samples.append((elements, in_turn, timing.shared_seconds))
            self._count += 1
            if _LEAST_SAMPLES <= self._count < 2 * _REFIT_EVERY or self._count % _REFIT_EVERY == 0:
                self._refit()

    def _share_until(self, now: float) -> None:
        for timing in self._under_way:
            timing.shared_seconds += (now - self._last_event) / len(self._under_way)
        self._last_event = now

    def _refit(self) -> None:
        elements, *timings = np.array(self._samples).T
        larger, smaller = np.nonzero(elements[:, None] > _LEAST_SPREAD * elements)
        if len(larger) >= len(elements) // 2:
            _, a, b = min(_line(elements, seconds, larger, smaller) for seconds in timings)
            self.overhead = max(a, 0.0) / b if b > 0 else math.inf


def _line(x: Array, y: Array, larger: Array, smaller: Array) -> tuple[float, float, float]:
    """The misfit, the intercept and the slope. They are medians, so that a warm-up or a pause does not move them."""
    slope = _median((y[larger] - y[smaller]) / (x[larger] - x[smaller]))
    intercept = _median(y - slope * x)
    return _median(abs(y - intercept - slope * x)), intercept, slope


def _median(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
