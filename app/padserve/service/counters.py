"""Numbers at fixed places in an array, which is a mapped file when several workers must be summed.

prometheus_client's own metrics would cost a small request a fifth of its time, so it only writes the text.
"""

import mmap
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prometheus_client.core import HistogramMetricFamily

SECONDS = (1e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
"""The bounds of a histogram of times."""


class Counters:
    def __init__(self, name: str, count: int, gauges: range, directory: Path | None) -> None:
        self._name, self._gauges, self._directory = name, gauges, directory
        if directory is None:
            self.values = memoryview(bytearray(8 * count)).cast("d")
            return
        with (directory / f"{os.getpid()}.{name}").open("a+b") as file:
            file.truncate(8 * count)
            self.values = memoryview(mmap.mmap(file.fileno(), 8 * count)).cast("d")

    def summed(self) -> list[float]:
        return [sum(values) for values in zip(*self.each(), strict=False)]

    def each(self) -> Iterator[list[float]]:
        """Each worker's values. One that died still counts in the counters, and no longer in the gauges."""
        if self._directory is None:
            yield list(self.values)
            return
        for path in self._directory.glob(f"*.{self._name}"):
            is_alive, values = _is_alive(int(path.stem)), memoryview(path.read_bytes()).cast("d")
            if values:  # A worker that is just starting has not sized its file yet.
                yield [value if is_alive or index not in self._gauges else 0.0 for index, value in enumerate(values)]


def observe_all(values: "memoryview[float]", start: int, bounds: Sequence[float], ascending: Sequence[float]) -> None:
    """Adds observations to the histogram at `start`, with one step for each bucket that gets any."""
    done = 0
    while done < len(ascending):
        bucket = bisect_left(bounds, ascending[done])
        end = bisect_right(ascending, bounds[bucket], done + 1) if bucket < len(bounds) else len(ascending)
        values[start + bucket] += end - done
        done = end
    values[start + len(bounds) + 1] += sum(ascending)


def add_histogram(family: "HistogramMetricFamily", label: str, bounds: Sequence[float], values: list[float]) -> None:
    """`values` begins with a count for each bound and for +Inf, and then the sum."""
    buckets = zip([*map(str, bounds), "+Inf"], accumulate(values), strict=False)
    family.add_metric([label], list(buckets), values[len(bounds) + 1])


def _is_alive(pid: int) -> bool:
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False
