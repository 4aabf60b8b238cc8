"""What `auto` knows: how long the CPU and a device take, host to host, as measured on this machine."""

import time
from typing import NamedTuple

import numpy as np

from padserve.backends.base import Backend
from padserve.core.plan import Axis, Plan

_ROW_BYTES = 1024
_PROBE_ROWS = (64, 8192)
_MARGIN = 0.9
"""A device must be this far ahead, so that noise in a short measurement does not choose it."""


class Cost(NamedTuple):
    seconds: float
    seconds_per_byte: float

    def of(self, nbytes: int) -> float:
        return self.seconds + self.seconds_per_byte * nbytes


class Costs(NamedTuple):
    cpu: Cost
    device: Cost

    def device_wins(self, nbytes: int) -> bool:
        return self.device.of(nbytes) < _MARGIN * self.cpu.of(nbytes)


def measure_costs(cpu: Backend, device: Backend) -> Costs:
    return Costs(_measure(cpu), _measure(device))


def _measure(backend: Backend) -> Cost:
    """A line through the best times for a small and a large pad."""
    small, large = (_best_time(backend, rows) for rows in _PROBE_ROWS)
    return Cost(small, max(large - small, large / 2) / (_PROBE_ROWS[1] * _ROW_BYTES))


def _best_time(backend: Backend, rows: int) -> float:
    length = _ROW_BYTES // 4 - 2
    plan = Plan(4, "constant", bytes(4), (Axis(rows, 0, rows, 0, rows), Axis(length, 0, length, 1, length + 2)))
    source, out = np.ones(plan.input_bytes, np.uint8), np.empty(plan.output_bytes, np.uint8)
    kernel, times = backend.prepare([plan]), []
    for _ in range(3):
        start = time.perf_counter()
        kernel(source, out)
        times.append(time.perf_counter() - start)
    return min(times)
