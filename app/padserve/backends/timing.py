"""Times backends on random data, beside NumPy and a plain copy."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from padserve.backends.base import Backend
from padserve.backends.progress import step
from padserve.backends.reference import ReferenceBackend
from padserve.core.dtypes import Array
from padserve.core.memory import as_bytes
from padserve.core.plan import Plan, opaque_dtype
from padserve.errors import BackendFailed


class Timing(NamedTuple):
    """In seconds."""

    median: float
    p99: float


class Benchmark:
    """One plan, with its input and the right output. Each contestant runs for `iterations` or `seconds`."""

    def __init__(self, plan: Plan, iterations: int, seconds: float) -> None:
        self.plan, self.iterations, self.seconds = plan, iterations, seconds
        words = np.random.default_rng().bit_generator.random_raw(plan.input_bytes // 8 + 1)
        self.source = words.view(np.uint8)[: plan.input_bytes].view(opaque_dtype(plan.width)).reshape(plan.input_shape)
        self.expected = np.ascontiguousarray(self._numpy_pad()).reshape(plan.output_shape)
        self.numpy = self._time(self._numpy_pad)

    def time_copy(self) -> Timing:
        out = self.expected.copy()
        return self._time(lambda: np.copyto(out, self.expected))

    def result(self, backend: Backend) -> dict[str, Any]:
        """An entry of `/v1/benchmark`'s results."""
        kernel, out = backend.prepare([self.plan]), ~as_bytes(self.expected)
        kernel(self.source, out)
        if not np.array_equal(out, as_bytes(self.expected)):
            raise BackendFailed(f"{backend.name} ({backend.device}) gave wrong bytes in a benchmark")
        timing = self._time(lambda: kernel(self.source, out))
        return {
            "backend": backend.name,
            "device": backend.device,
            "median_ms": 1e3 * timing.median,
            "p99_ms": 1e3 * timing.p99,
            "gigabytes_per_second": self.plan.output_bytes / timing.median / 1e9,
            "speedup_vs_numpy": self.numpy.median / timing.median,
        }

    def _time(self, call: Callable[[], Any]) -> Timing:
        times: list[float] = []
        deadline = time.perf_counter() + self.seconds
        while not times or (len(times) < self.iterations and time.perf_counter() + times[-1] < deadline):
            step()
            start = time.perf_counter()
            call()
            times.append(max(time.perf_counter() - start, 1e-9))
        return Timing(statistics.median(times), sorted(times)[(99 * len(times) - 1) // 100])

    def _numpy_pad(self) -> Array:
        """`numpy.pad` where it can say the same, else the reference backend."""
        plan = self.plan
        widths = [(axis.before, axis.size - axis.before - axis.kept) for axis in plan.axes]
        is_plain = widths and min(map(min, widths)) >= 0 and len(plan.fill) == plan.width and not plan.gaps
        if not is_plain or not plan.output_bytes:
            out = np.empty(plan.output_shape, self.source.dtype)
            ReferenceBackend().prepare([plan])(self.source, out)
            return out
        window = self.source[tuple(slice(axis.start, axis.start + axis.kept) for axis in plan.axes)]
        if plan.mode == "constant":
            return np.pad(window, widths, constant_values=np.frombuffer(plan.fill, window.dtype)[0])
        return np.pad(window, widths, plan.mode)
