"""What the in-process benchmarks share: workloads, a fair clock, and tables."""

import json
import platform
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

HERE = Path(__file__).parent
Workload = dict[str, Any]


def load_workloads(path: Path, suite: str) -> list[Workload]:
    return [item for item in map(json.loads, path.read_text().splitlines()) if item["suite"] == suite]


def random_tensor(workload: Workload) -> np.ndarray:
    values = np.random.default_rng(0).integers(0, 120, workload["shape"], np.int8)
    return values.astype(workload["dtype"])


def numpy_pad(tensor: np.ndarray, workload: Workload) -> np.ndarray:
    value = {"constant_values": workload["pad_value"]} if workload["mode"] == "constant" else {}
    return np.pad(tensor, workload["paddings"], workload["mode"], **value)


def copies(out: np.ndarray) -> dict[str, Callable[[], Any]]:
    """libc's copy can be ten times slower at an unlucky distance between its buffers, so the best of three counts."""
    target, memory, calls = out.reshape(-1).view(np.uint8).data, np.ones(out.nbytes + 8192, np.uint8), {}
    for distance in (0, 1024, 2560):
        start = (out.ctypes.data + distance - memory.ctypes.data) % 4096
        calls[f"copy {distance}"] = partial(target.__setitem__, slice(None), memory.data[start : start + out.nbytes])
    return calls


def race(calls: dict[str, Callable[[], Any]], rounds: int = 7, seconds: float = 0.01) -> dict[str, float]:
    """Median microseconds a call. Contestants take turns, so that a slow spell of the machine hits them all."""
    repeats = {name: max(1, int(seconds / max(_time(call, 2), 2e-7))) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            _time(call, 2)  # bring its own buffers back into the cache
            samples[name].append(_time(call, repeats[name]))
    return {name: 1e6 * statistics.median(times) for name, times in samples.items()}


def _time(call: Callable[[], Any], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(ratios)


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())


def show(title: str, rows: list[dict[str, Any]]) -> None:
    print(f"\n{title}\n\n{tabulate(rows, 'keys', 'github', floatfmt=',.2f')}", flush=True)
