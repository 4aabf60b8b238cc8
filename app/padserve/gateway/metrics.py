"""What the server counts of each gateway model."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from padserve.service.counters import SECONDS, Counters, add_histogram, observe_all
from padserve.service.metrics import STATUSES

if TYPE_CHECKING:
    from prometheus_client import Metric

_GAUGES = {
    "upstream_up": "1 if every worker finds it ready",
    "waiting_requests": "Requests in line for a batch",
    "drift": "1 while trials or audits show that padding changes its answers",
    "proven_length": "The longest padded length that trials have proven, or 0",
    "requests_in_progress": "Requests that are not answered yet",
}
_COUNTERS = {
    "requests": ("Requests answered", "status", [str(status) for status in STATUSES]),
    "audits": ("Trials and audits, which compare a request alone and in a batch", "result", ["passed", "failed"]),
    "unbatched_requests": ("Requests that went alone though others waited, unproven or of another kind", None, [""]),
    "splits": ("Batches that the upstream refused, and that were sent again in halves", None, [""]),
}
"""Each one's meaning, its second label, and that label's values."""
_HISTOGRAMS = {
    "batch_rows": ("Clients' rows in a batch", (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 1024.0)),
    "padding_ratio": ("The share of a batch that is padding or filler", (0.0, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9)),
    "wait_seconds": ("How long a request waited for its batch", SECONDS),
    "upstream_seconds": ("How long the upstream had a batch", SECONDS),
    "request_seconds": ("How long a request took in all", SECONDS),
}
_SLOTS = [
    *((name, "") for name in _GAUGES),
    *((name, value) for name, (_, _, values) in _COUNTERS.items() for value in values),
    *((name, place) for name, (_, bounds) in _HISTOGRAMS.items() for place in range(len(bounds) + 2)),
]
_PLACES = {slot: place for place, slot in enumerate(_SLOTS)}
_BY_STATUS = {status: _PLACES["requests", str(status)] for status in STATUSES}
_REQUEST_SECONDS = _PLACES["request_seconds", 0]


class GatewayMetrics:
    def __init__(self, model: str, directory: Path | None) -> None:
        name = hashlib.sha256(model.encode(errors="replace")).hexdigest()  # It becomes part of a file's name.
        self.counters = Counters(name, len(_SLOTS), range(len(_GAUGES)), directory)
        self.in_progress = 0
        self.set_gauges(is_up=False, waiting=0, has_drifted=False, proven_length=0)

    def count(self, counter: str, label: str = "", amount: int = 1) -> None:
        self.counters.values[_PLACES[counter, label]] += amount

    def count_request(self, status: int, seconds: float) -> None:
        values = self.counters.values
        values[_BY_STATUS[status]] += 1
        values[_REQUEST_SECONDS + bisect_left(SECONDS, seconds)] += 1
        values[_REQUEST_SECONDS + len(SECONDS) + 1] += seconds

    def observe(self, histogram: str, *observed: float) -> None:
        """They are in ascending order."""
        observe_all(self.counters.values, _PLACES[histogram, 0], _HISTOGRAMS[histogram][1], observed)

    def set_gauges(self, is_up: bool, waiting: int, has_drifted: bool, proven_length: int) -> None:
        """Workers' values are summed, so the first counts those that find it down."""
        for place, value in enumerate((not is_up, waiting, has_drifted, proven_length, self.in_progress)):
            self.counters.values[place] = float(value)


def collect_gateways(gateways: Mapping[str, GatewayMetrics]) -> Iterator["Metric"]:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

    summed = {model: metrics.counters.summed() for model, metrics in gateways.items()}
    gauges = [GaugeMetricFamily(f"padserve_gateway_{name}", text, labels=["model"]) for name, text in _GAUGES.items()]
    for model, (down, waiting, drifted, _, in_progress, *_) in summed.items():
        proven_length = max(
            (values[_PLACES["proven_length", ""]] for values in gateways[model].counters.each()), default=0
        )
        for gauge, value in zip(gauges, (down == 0, waiting, drifted > 0, proven_length, in_progress), strict=True):
            gauge.add_metric([model], value)
    yield from gauges
    for name, (meaning, label, label_values) in _COUNTERS.items():
        counter = CounterMetricFamily(
            f"padserve_gateway_{name}", meaning, labels=["model", label] if label else ["model"]
        )
        for model, values in summed.items():
            for each in label_values:
                if (count := values[_PLACES[name, each]]) or name != "requests" or each == "200":
                    counter.add_metric([model, each], count)
        yield counter
    for name, (meaning, bounds) in _HISTOGRAMS.items():
        histogram = HistogramMetricFamily(f"padserve_gateway_{name}", meaning, labels=["model"])
        for model, values in summed.items():
            add_histogram(histogram, model, bounds, values[_PLACES[name, 0] :])
        yield histogram
