"""What a batch costs one server, fitted to its own timings."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array

_REMEMBERED, _LEAST_SAMPLES, _REFIT_EVERY = 512, 4, 48
_KEPT_OF_A_SIZE = 16
"""The latest timings of batches of like size. More would drown those of the sizes that are seldom sent."""
_LEAST_OF_MEDIAN = 1 / 8
"""Batches below this share of the median size are left out. Most are a model's first, which its proof slowed."""
_FLOORS = np.geomspace(4, 1e-4, 96)
"""Candidates, as multiples of the largest batch. The highest wins a tie, so batches grow until that costs time."""
_OVERHEADS = np.array([1, 0.5, 0.25, 0])
"""Candidates, as multiples of the floor."""
_INDEPENDENT, _IN_TURN, _SHARING = range(3)
"""The ways in which a server may run batches that it has at the same time."""
_CLEARLY_BETTER = 0.85
"""Batches that hardly overlap fit every way alike, so another way is believed only for this much less misfit."""
_FAR_BETTER = 0.7
"""Batches are chosen as if they ran in turn, unless another way has this much less misfit. Others pad more if wrong."""


class Curve(NamedTuple):
    """A batch's cost, counted in elements.

    It is its elements plus a call's overhead, but never less than a floor. On a GPU the floor is high, since the
    elements are worked on while the CPU is still launching kernels.
    """

    overhead: float
    floor: float

    def of(self, elements: Array | float) -> Array:
        return np.maximum(self.overhead + elements, self.floor)


@dataclass(eq=False)
class Timing:
    """Of a batch that the server has."""

    sent: float
    elements: int
    shared_seconds: float = 0.0
    is_disturbed: bool = False
    """Whether something unusual ended meanwhile, which it may have waited behind."""


class _Fit(NamedTuple):
    curve: Curve
    element_seconds: float


class Costs:
    """A batch's latency may include its wait behind another. So each is timed in all three ways, and the way that
    foretells latencies best is believed."""

    def __init__(self) -> None:
        self.curve: Curve | None = None
        """None until the timings say."""
        self.least_seconds = 0.0
        """What a call is to count as at least, whatever the timings say."""
        self.under_way: list[Timing] = []
        self._way, self._element_seconds = _INDEPENDENT, 0.0
        self._last_event = self._last_reply = -math.inf
        self._samples: deque[tuple[int, float, float, float]] = deque(maxlen=_REMEMBERED)
        self._count = self._largest_fitted = 0

    @property
    def charged(self) -> Curve | None:
        """The curve to choose batches by."""
        if self.curve is None or not self.least_seconds:
            return self.curve
        return self.curve._replace(floor=max(self.curve.floor, self.least_seconds / self._element_seconds))

    @property
    def busy_until(self) -> float | None:
        """When the server should be done with what it has. None unless a further batch would have to wait for that."""
        if self._way == _INDEPENDENT or not self.under_way or not self.curve:
            return None
        elements = sum([float(self.curve.of(timing.elements)) for timing in self.under_way])
        return max(self.under_way[0].sent, self._last_reply) + self._element_seconds * elements

    def begin(self, now: float, elements: int) -> Timing:
        self._share_until(now)
        self.under_way.append(Timing(now, elements))
        return self.under_way[-1]

    def end(self, timing: Timing, now: float, is_usual: bool) -> None:
        """A trial, or a batch that failed or was halved, is not usual, and says nothing about the costs."""
        self._share_until(now)
        self.under_way.remove(timing)
        in_turn, self._last_reply = now - max(timing.sent, self._last_reply), now
        for other in self.under_way:
            other.is_disturbed |= not is_usual
        if is_usual and not timing.is_disturbed:
            self._samples.append((timing.elements, now - timing.sent, in_turn, timing.shared_seconds))
            self._count += 1
            is_news = self._count < _REFIT_EVERY or timing.elements > self._largest_fitted
            if (is_news and self._count >= _LEAST_SAMPLES) or self._count % _REFIT_EVERY == 0:
                self._refit()

    def _share_until(self, now: float) -> None:
        for timing in self.under_way:
            timing.shared_seconds += (now - self._last_event) / len(self.under_way)
        self._last_event = now

    def _refit(self) -> None:
        self._largest_fitted = max(self._samples)[0]
        groups, counts = _by_size(np.array(self._samples, float).clip(1e-9))
        if len(groups) == 1:
            return
        # Medians, so that a warm-up or a pause does not move the curve.
        typical_elements, *typical = np.array([_median(group) for group in groups]).T
        fits = [_fit(typical_elements, seconds, np.sqrt(counts)) for seconds in typical]
        elements, *by_way = np.concatenate(groups).T
        errors = np.array([fit.element_seconds * fit.curve.of(elements) for fit in fits]) - by_way
        errors[_SHARING] *= by_way[_INDEPENDENT] / by_way[_SHARING]  # All are then errors in the latency.
        misfits = _median(abs(errors.T))
        if misfits.min() < _CLEARLY_BETTER * misfits[self._way]:
            self._way = int(misfits.argmin())
        is_certain = misfits[self._way] < _FAR_BETTER * misfits[_IN_TURN]
        self.curve, self._element_seconds = fits[self._way if is_certain else _IN_TURN]


def _by_size(samples: Array) -> tuple[list[Array], Array]:
    """The latest samples in each half octave of sizes, and how many there are in all. A sample begins with its size."""
    samples = samples[samples[:, 0] >= _LEAST_OF_MEDIAN * np.median(samples[:, 0])]
    half_octaves = np.floor(2 * np.log2(samples[:, 0]))
    seen, counts = np.unique(half_octaves, return_counts=True)
    return [samples[half_octaves == each][-_KEPT_OF_A_SIZE:] for each in seen], counts


def _fit(elements: Array, seconds: Array, weights: Array) -> _Fit:
    """The curve that is least far off by ratio."""
    floors, overheads = np.meshgrid(_FLOORS * elements.max(), _OVERHEADS, indexing="ij")
    floors, overheads = floors.reshape(-1, 1), (overheads * floors).reshape(-1, 1)
    logarithms = np.log(seconds / np.maximum(overheads + elements, floors))
    means = np.average(logarithms, axis=1, weights=weights)
    misfits = np.average(abs(logarithms - means[:, None]), axis=1, weights=weights)
    best = misfits.round(9).argmin()
    return _Fit(Curve(overheads[best].item(), floors[best].item()), math.exp(means[best]))


def _median(rows: Array) -> Array:
    return np.sort(rows, axis=0)[len(rows) // 2]  # type: ignore[no-any-return]
