"""What the server counts of each gateway model."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from padserve.service.counters import SECONDS, Counters, add_histogram

if TYPE_CHECKING:
    from prometheus_client import Metric

_HISTOGRAMS = {
    "batch_rows": ("Clients' rows in a batch", (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 1024.0)),
    "padding_ratio": ("The share of a batch that is padding or filler", (0.0, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9)),
    "wait_seconds": ("How long a request waited for its batch", SECONDS),
    "upstream_seconds": ("How long the upstream had a batch", SECONDS),
}
_DOWN, _WAITING, _GAUGE_COUNT = range(3)
*_STARTS, _COUNT = accumulate((len(bounds) + 2 for _, bounds in _HISTOGRAMS.values()), initial=_GAUGE_COUNT)
_PLACES = {name: (start, bounds) for (name, (_, bounds)), start in zip(_HISTOGRAMS.items(), _STARTS, strict=True)}


class GatewayMetrics:
    def __init__(self, model: str, directory: Path | None) -> None:
        name = hashlib.sha256(model.encode(errors="replace")).hexdigest()  # It becomes part of a file's name.
        self.counters = Counters(name, _COUNT, range(_GAUGE_COUNT), directory)
        self.set_gauges(is_up=False, waiting=0)

    def observe(self, histogram: str, *observed: float) -> None:
        values, (start, bounds) = self.counters.values, _PLACES[histogram]
        for value in observed:
            values[start + bisect_left(bounds, value)] += 1
        values[start + len(bounds) + 1] += sum(observed)

    def set_gauges(self, is_up: bool, waiting: int) -> None:
        self.counters.values[_DOWN], self.counters.values[_WAITING] = float(not is_up), float(waiting)


def collect_gateways(gateways: Mapping[str, GatewayMetrics]) -> Iterator["Metric"]:
    from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily

    summed = {model: metrics.counters.summed() for model, metrics in gateways.items()}
    for name, (meaning, bounds) in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"padserve_gateway_{name}", meaning, labels=["model"])
        for model, values in summed.items():
            add_histogram(family, model, bounds, values[_PLACES[name][0] :])
        yield family
    up = GaugeMetricFamily("padserve_gateway_upstream_up", "1 if every worker finds it ready", labels=["model"])
    waiting = GaugeMetricFamily("padserve_gateway_waiting_requests", "Requests in line for a batch", labels=["model"])
    for model, values in summed.items():
        up.add_metric([model], values[_DOWN] == 0)
        waiting.add_metric([model], values[_WAITING])
    yield from (up, waiting)
