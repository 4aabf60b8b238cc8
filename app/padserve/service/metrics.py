"""What the server counts of its requests."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from padserve.backends.names import REAL_BACKENDS
from padserve.errors import SERVER_ERRORS, PadError
from padserve.service.counters import SECONDS, Counters, add_histogram, observe_all

if TYPE_CHECKING:
    from prometheus_client import Metric

_ERRORS: tuple[type[PadError], ...] = (PadError, *SERVER_ERRORS)
CODES = tuple(dict.fromkeys(error.code for error in _ERRORS))
CLIENT_GONE = 499
UNMATCHED = "unmatched"
"""The route of a request that reached none."""
STATUSES = tuple(sorted({200, 307, 405, CLIENT_GONE, *(error.status for error in _ERRORS)}))
STAGES = ("decode", "queue", "kernel", "total")
GAUGES = {
    "inflight_bytes": "Bytes claimed by the requests under way",
    "pooled_bytes": "Bytes of reusable buffers, in use or idle",
    "queue_depth": "Requests that wait for memory or for a worker",
    "requests_in_progress": "Requests under way",
    "workers": "Server processes",
}
_HISTOGRAM = len(SECONDS) + 2  # The buckets and +Inf, then the sum, which lies just before the next histogram.
_STATUS_INDEX = {status: index for index, status in enumerate(STATUSES)}

_RECEIVED, _SENT, _GAUGES = 0, 1, 2
_BACKENDS_UP = _GAUGES + len(GAUGES)
_PADS = _BACKENDS_UP + len(REAL_BACKENDS)
_CODES = _PADS + len(REAL_BACKENDS)
_STAGES = _CODES + len(CODES)
_DECODE, _QUEUE, _KERNEL, _TOTAL, _REQUESTS = (_STAGES + index * _HISTOGRAM for index in range(len(STAGES) + 1))
_PADS_BY_BACKEND: dict[str, int] = {name: _PADS + index for index, name in enumerate(REAL_BACKENDS)}


def counted_status(status: int) -> int:
    """An upstream's status that padserve never gives counts as the usual one of its class."""
    return status if status in _STATUS_INDEX else {2: 200, 3: 307, 4: 400}.get(status // 100, 500)


class Metrics:
    """Every label is one of a fixed list, so no client can add a series."""

    def __init__(self, routes: Sequence[str], directory: Path | None) -> None:
        routes = [*routes, UNMATCHED]
        self._routes = {route: _REQUESTS + index * len(STATUSES) for index, route in enumerate(routes)}
        self._counters = Counters("service", _REQUESTS + len(routes) * len(STATUSES), range(_GAUGES, _PADS), directory)
        self._values = self._counters.values

    def count_request(self, route: str, status: int, received: int, sent: int, seconds: float) -> None:
        values = self._values
        values[self._routes[route] + _STATUS_INDEX[status]] += 1
        values[_RECEIVED] += received
        values[_SENT] += sent
        values[_TOTAL + bisect_left(SECONDS, seconds)] += 1
        values[_REQUESTS - 1] += seconds

    def count_answered(self, routes: Mapping[str, int], received: int, sent: int, seconds: Sequence[float]) -> None:
        """Several requests with status 200, counted by route. `seconds` are in ascending order."""
        values = self._values
        for route, count in routes.items():
            values[self._routes[route] + _STATUS_INDEX[200]] += count
        values[_RECEIVED] += received
        values[_SENT] += sent
        observe_all(values, _TOTAL, SECONDS, seconds)

    def count_pad(self, backend: str, stage_seconds: tuple[float, float, float]) -> None:
        values = self._values
        values[_PADS_BY_BACKEND[backend]] += 1
        decode, queue, kernel = stage_seconds
        values[_DECODE + bisect_left(SECONDS, decode)] += 1
        values[_QUEUE - 1] += decode
        values[_QUEUE + bisect_left(SECONDS, queue)] += 1
        values[_KERNEL - 1] += queue
        values[_KERNEL + bisect_left(SECONDS, kernel)] += 1
        values[_TOTAL - 1] += kernel

    def count_error(self, code: str) -> None:
        self._values[_CODES + CODES.index(code)] += 1

    def set_gauges(self, gauges: dict[str, int], available: set[str]) -> None:
        levels = [gauges[name] for name in GAUGES] + [name in available for name in REAL_BACKENDS]
        for index, level in enumerate(levels):
            self._values[_GAUGES + index] = float(level)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        values = self._counters.summed()
        requests = CounterMetricFamily("padserve_requests", "Requests answered", labels=["route", "status"])
        for route, at in self._routes.items():
            for status, count in zip(STATUSES, values[at:], strict=False):
                if count or status == 200:
                    requests.add_metric([route, str(status)], count)
        errors = CounterMetricFamily("padserve_errors", "Refusals and failures", labels=["code"])
        for code, count in zip(CODES, values[_CODES:], strict=False):
            errors.add_metric([code], count)
        pads = CounterMetricFamily("padserve_pads", "Pads and collates run", labels=["backend"])
        up = GaugeMetricFamily("padserve_backend_up", "1 if every worker can use the backend", labels=["backend"])
        workers = values[_GAUGES + list(GAUGES).index("workers")]
        for index, backend in enumerate(REAL_BACKENDS):
            pads.add_metric([backend], values[_PADS + index])
            up.add_metric([backend], values[_BACKENDS_UP + index] == workers)
        stages = HistogramMetricFamily("padserve_stage_seconds", "Time by stage of a request", labels=["stage"])
        for index, stage in enumerate(STAGES):
            add_histogram(stages, stage, SECONDS, values[_STAGES + index * _HISTOGRAM :])
        yield from (requests, errors, pads, up, stages)
        yield CounterMetricFamily("padserve_received_bytes", "Bytes of request bodies", values[_RECEIVED])
        yield CounterMetricFamily("padserve_sent_bytes", "Bytes of reply bodies", values[_SENT])
        for index, (name, meaning) in enumerate(GAUGES.items()):
            yield GaugeMetricFamily(f"padserve_{name}", meaning, values[_GAUGES + index])
