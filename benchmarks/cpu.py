"""padserve's CPU kernels against six peers and a copy, side by side, results checked first. Wants a quiet machine."""

import argparse
import ctypes
import json
import sys
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import PEERS, prepare_process
from timing import (
    HERE,
    Workload,
    copies,
    geometric_mean,
    load_workloads,
    numpy_pad,
    processor,
    race,
    random_tensor,
    show,
)
from variants import VARIANTS

import padserve
from padserve.backends.registry import local_registry

Row = dict[str, Any]
_TWO_THREAD_COPY_BYTES = 64 << 20


def configure(workload: Workload, backend: str = "cpu", threads: int | None = None) -> Any:
    layer = padserve.PadLayer(**{key: workload[key] for key in ("paddings", "mode", "pad_value")})
    return padserve.Graph([layer]).configure(workload["shape"], workload["dtype"], backend=backend, threads=threads)


def checked(call: Callable[[], Any], out: np.ndarray, expected: np.ndarray) -> Callable[[], Any]:
    out.fill(77)
    call()
    assert np.array_equal(out, expected), "padserve gave wrong bytes"
    return call


def against_peers(workload: Workload) -> Row:
    x = random_tensor(workload)
    expected = numpy_pad(x, workload)
    out, run = np.empty_like(expected), configure(workload, threads=1)
    calls = {"padserve": checked(partial(run, x, out=out), out, expected), **copies(out)}
    contestants = {}  # they own the peers' models
    for name, set_up in PEERS.items():
        out.fill(77)
        try:
            if contestant := set_up(x, workload, out):
                contestant[0]()
                if not np.array_equal(contestant[1](), expected):
                    raise ValueError("wrong result")
                contestants[name], calls[name] = contestant, contestant[0]
        except Exception as error:  # each library has its own classes for an unsupported type or rank
            print(f"{workload['name']}: {name} is left out: {str(error).strip()[:80]!r}", file=sys.stderr)
    first = race(calls, rounds=1)
    fastest = min(first[name] for name in PEERS if name in first)
    times = race(
        {name: call for name, call in calls.items() if name not in PEERS or first[name] < 2 * fastest}, 31, 0.003
    )
    best = min((name for name in PEERS if name in times), key=times.__getitem__)
    copy = min(time for name, time in times.items() if name.startswith("copy"))
    return {
        "workload": workload["name"],
        "copy": copy,
        "padserve": times["padserve"],
        "best peer": times[best],
        "which": best,
        "x peer": times[best] / times["padserve"],
        "of copy": copy / times["padserve"],
    }


def other_goals(workload: Workload, has_opencl: bool, helper: ThreadPoolExecutor) -> Row:
    """Ratios above 1 are in favour of the first named."""
    x = random_tensor(workload)
    expected = numpy_pad(x, workload)
    out, fields = np.empty_like(expected), {key: workload[key] for key in ("paddings", "mode", "pad_value")}
    runs = {"one": configure(workload, threads=1), "two": configure(workload, threads=2)}
    runs |= {name: configure(workload, name) for name in ("auto", "cpu", *(["opencl"] if has_opencl else []))}
    calls = {name: checked(partial(run, x, out), out, expected) for name, run in runs.items()}
    assert np.array_equal(padserve.pad(x, **fields), expected)
    calls |= {"one-shot": lambda: padserve.pad(x, threads=1, **fields), "numpy": lambda: numpy_pad(x, workload)}
    if out.nbytes >= _TWO_THREAD_COPY_BYTES:
        half = out.nbytes // 2

        def copy_in_two() -> None:
            other = helper.submit(ctypes.memmove, out.ctypes.data + half, expected.ctypes.data + half, half)
            ctypes.memmove(out.ctypes.data, expected.ctypes.data, half)
            other.result()

        calls["copy"] = copy_in_two
    times = race(calls, 41, 0.002)
    tracemalloc.start()
    calls["cpu"]()
    temporary = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "workload": workload["name"],
        "one-shot x NumPy": times["numpy"] / times["one-shot"],
        "2 threads x 1": times["one"] / times["two"],
        "2 threads of copy": times["copy"] / times["two"] if "copy" in times else None,
        "auto of best": min(times[name] for name in ("cpu", "opencl") if name in times) / times["auto"],
        "temporary bytes": temporary,
    }


def collate(name: str, items: list[np.ndarray]) -> Row:
    tensors = [torch.from_numpy(item) for item in items]

    def numpy_loop() -> np.ndarray:
        batch = np.zeros((len(items), max(map(len, items)), *items[0].shape[1:]), items[0].dtype)
        for slot, item in enumerate(items):
            batch[slot, : len(item)] = item
        return batch

    calls = {
        "padserve": lambda: padserve.collate(items, threads=1),
        "pad_sequence": lambda: torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True),
        "NumPy loop": numpy_loop,
    }
    assert all(np.array_equal(call(), numpy_loop()) for call in calls.values())
    times = race(calls, 41, 0.003)
    return {
        "collate": name,
        **times,
        "x faster peer": min(times["pad_sequence"], times["NumPy loop"]) / times["padserve"],
    }


def collates() -> list[Row]:
    generator = np.random.default_rng(0)
    return [
        collate(
            "256 sequences of 8 to 128 tokens",
            [generator.integers(1, 30_000, n) for n in generator.integers(8, 129, 256)],
        ),
        collate(
            "256 sequences of 16 to 512 tokens",
            [generator.integers(1, 30_000, n) for n in generator.integers(16, 513, 256)],
        ),
        collate(
            "32 features of [200 to 1500, 80]",
            [generator.random((n, 80), np.float32) for n in generator.integers(200, 1501, 32)],
        ),
    ]


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 0.36 * len(rows) + 1.2), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    axes.barh(places - 0.2, [100 * row["of copy"] for row in rows], 0.4, label="padserve", color="#1f6feb")
    peers = axes.barh(
        places + 0.2, [100 * row["copy"] / row["best peer"] for row in rows], 0.4, label="best peer", color="#aab2bd"
    )
    axes.bar_label(peers, [row["which"] for row in rows], padding=3, fontsize=7)
    axes.axvline(100, color="black", linewidth=0.8)
    axes.set_yticks(places, [row["workload"] for row in rows])
    axes.set(xlabel="speed, as % of a copy of the output (one thread)", ylim=(len(rows) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def report(title: str, rows: list[Row]) -> None:
    show(title, rows)
    if "x peer" in rows[0]:
        means = [geometric_mean(row[key] for row in rows) for key in ("x peer", "of copy")]
        print("\nGeometric means: {:.2f}x the best peer, {:.0%} of a copy".format(*means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, default=HERE / "workloads.jsonl")
    parser.add_argument("--only", choices=["suite", "variants", "goals", "collate"])
    parser.add_argument("--chart", type=Path, help="draw the suite as a picture")
    parser.add_argument("--json", type=Path, help="write all figures there")
    options = parser.parse_args()
    prepare_process()
    suite, tables = load_workloads(options.workloads, "cpu"), {}
    print(f"{processor()}, {local_registry().cpu.device}; times in microseconds")

    def goals() -> list[Row]:
        has_opencl = True
        try:
            local_registry().choose("opencl", 0)
        except padserve.BackendUnavailable:
            has_opencl = False
        with ThreadPoolExecutor(1) as helper:
            return [other_goals(workload, has_opencl, helper) for workload in suite]

    parts = {
        "suite": ("One thread", lambda: list(map(against_peers, suite))),
        "variants": ("One thread, other shapes", lambda: list(map(against_peers, VARIANTS))),
        "collate": ("Collate, one thread", collates),
        "goals": ("One-shot calls, threads, auto and memory", goals),
    }
    for name, (title, measure) in parts.items():
        if options.only in (None, name):
            tables[name] = measure()
            report(title, tables[name])
    if options.chart:
        draw(tables["suite"], options.chart)
    if options.json:
        options.json.write_text(json.dumps(tables, indent=1))


if __name__ == "__main__":
    main()
