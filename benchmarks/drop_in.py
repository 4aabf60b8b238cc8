"""`padserve.numpy.pad` against `numpy.pad`, on one thread: the calls that it runs, and those that it hands back."""

import os
from itertools import product
from typing import Any

import numpy as np
from timing import geometric_mean, processor, race, show

os.environ["PADSERVE_THREADS"] = "1"
import padserve.numpy

SHAPES = [(5,), (4, 4), (100_000,), (900, 1100), (480, 640, 3), (64, 64, 7, 7)]
DTYPES = ["u1", "f4", "c16", "M8[s]", "i2,f8,S3"]
MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]
HANDED_BACK = [("mean", {}), ("linear_ramp", {}), ("empty", {}), ("constant", {"constant_values": (1, 2)})]


def compare(x: np.ndarray, width: int, mode: str, **keywords: Any) -> tuple[float, float]:
    """Microseconds for NumPy and for padserve."""
    calls = {pad.__module__: lambda pad=pad: pad(x, width, mode, **keywords) for pad in (np.pad, padserve.numpy.pad)}
    assert mode == "empty" or len({call().tobytes() for call in calls.values()}) == 1
    theirs, ours = race(calls, 5, 0.001).values()
    return theirs, ours


def summary(name: str, times: list[tuple[float, float]]) -> dict[str, Any]:
    ratios = [theirs / ours for theirs, ours in times]
    slower = max(0, *(ours - theirs for theirs, ours in times))
    return {
        "calls": name,
        "cases": len(times),
        "x NumPy": geometric_mean(ratios),
        "least": min(ratios),
        "most us behind": slower,
    }


def main() -> None:
    rows = []
    for shape in SHAPES:
        numbers = np.random.default_rng(0).integers(0, 99, shape)
        cases = product(DTYPES, "CF", (1, 3), MODES)
        rows.append(
            summary(
                str(list(shape)), [compare(numbers.astype(d, order), width, mode) for d, order, width, mode in cases]
            )
        )
    small = np.ones((4, 4))
    rows.append(summary("handed to NumPy", [compare(small, 1, mode, **keywords) for mode, keywords in HANDED_BACK]))
    show(f"{processor()}; five modes and dtypes, C and Fortran order, borders of 1 and 3", rows)


if __name__ == "__main__":
    main()
