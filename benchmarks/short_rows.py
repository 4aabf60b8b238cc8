"""400 random shapes with short rows and wide borders, within the second-level cache, as shares of a copy's speed."""

import math
import random
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from timing import Workload, copies, geometric_mean, numpy_pad, processor, race, random_tensor, show

import padserve

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
COUNT, FLOOR = 400, 0.65


def workloads() -> Iterator[Workload]:
    """Planes with rows of 30 to 300 bytes. A border takes up to half of its axis, and a quarter of them are absent."""
    generator = random.Random(0)

    def border(length: int) -> int:
        return generator.randint(1, max(length // 2, 1)) if generator.random() < 0.75 else 0

    for index in range(COUNT):
        dtype = np.dtype(generator.choice(["uint8", "float16", "float32"]))
        height, width = generator.randint(8, 100), generator.randint(30, 300) // dtype.itemsize
        paddings = [(0, 0), *((border(length), border(length)) for length in (height, width))]
        plane_bytes = (height + sum(paddings[1])) * (width + sum(paddings[2])) * dtype.itemsize
        shape = (math.ceil(generator.randint(50_000, 200_000) / plane_bytes), height, width)
        yield {"shape": shape, "dtype": dtype, "paddings": paddings, "mode": MODES[index % len(MODES)], "pad_value": 3}


def share_of_copy(workload: Workload) -> float:
    x = random_tensor(workload)
    layer = padserve.PadLayer(**{key: workload[key] for key in ("paddings", "mode", "pad_value")})
    run = padserve.Graph([layer]).configure(x.shape, x.dtype, threads=1)
    out = run(x)
    if not np.array_equal(out, numpy_pad(x, workload)):
        raise SystemExit(f"wrong result for {workload}")
    times = race({"padserve": partial(run, x, out), **copies(out)}, 7, 0.0003)
    return min(time for name, time in times.items() if name != "padserve") / times["padserve"]


def summary(mode: str, shares: list[float]) -> dict[str, Any]:
    slow = 100 * statistics.mean(share < FLOOR for share in shares)
    return {"mode": mode, "geometric mean": geometric_mean(shares), "least": min(shares), f"% under {FLOOR}": slow}


if __name__ == "__main__":
    print(processor(), padserve.Graph([padserve.PadLayer(0)]).configure([1], "uint8").device)
    shares = list(map(share_of_copy, workloads()))
    rows = [summary(mode, shares[index :: len(MODES)]) for index, mode in enumerate(MODES)]
    show("Of a copy", [*rows, summary("all", shares)])
