"""Times the OpenCL backend against copies and against PyTorch, CuPy and JAX, after checking every result.

Run `python benchmarks/gpu.py`. PADSERVE_OPENCL_DEVICE chooses the device.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
from gpu_peers import Contender, installed_peers
from gpu_workloads import VARIANTS, Array, Workload, read_suite
from tabulate import tabulate

import padserve
from padserve.backends.gpu.grids import Extent
from padserve.backends.opencl import find_devices
from padserve.backends.opencl.launch import Launcher, Region
from padserve.backends.opencl.programs import Programs

Row = dict[str, Any]

_ROUNDS = 9
_CALLS_IN_FLIGHT = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads.jsonl"))
    parser.add_argument("--tables", nargs="+", choices=("device", "variants", "host"), help="default: all")
    arguments = parser.parse_args()
    suite = read_suite(arguments.workloads)
    device = find_devices(os.environ.get("PADSERVE_OPENCL_DEVICE"))[0]
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    print(f"{device.name.strip()}, driver {device.driver_version}, {os.cpu_count()} CPUs")
    tables = {
        "device": ("On the device", on_device, suite),
        "variants": ("On the device, other shapes", on_device, VARIANTS),
        "host": ("Host to host", host_to_host, suite),
    }
    for name in arguments.tables or tables:
        title, measure, workloads = tables[name]
        print(f"\n{title} (milliseconds)\n\n{format_table([measure(queue, workload) for workload in workloads])}")


def on_device(queue: cl.CommandQueue, workload: Workload) -> Row:
    source = workload.random_input()
    expected = workload.padded_by(np, source)
    x = cl.array.to_device(queue, source)
    y, spare = (cl.array.empty(queue, expected.shape, expected.dtype) for _ in range(2))
    run = configure(workload, "opencl")

    def on_queue(start: Callable[[], Any]) -> Contender:
        return Contender(start, lambda _: queue.finish(), lambda result: result.get())

    cl.enqueue_fill_buffer(queue, y.data, np.uint8(0x5A), 0, y.nbytes)
    ours = time_checked(on_queue(lambda: run(x, out=y)), expected, f"padserve on {workload.name}")
    copy = time_in_flight(on_queue(lambda: cl.enqueue_copy(queue, spare.data, y.data)))
    cl.enqueue_fill_buffer(queue, y.data, np.uint8(0x5A), 0, y.nbytes)
    general = time_checked(on_queue(general_kernel(workload, x, y)), expected, f"the general kernel on {workload.name}")
    row = {"workload": workload.name, "copy": copy, "padserve": ours, "% of copy": copy / ours}
    row["% of copy, general"] = copy / general
    peers = {}
    for name, peer in installed_peers().items():
        contender = peer(workload, source)
        peers[name] = contender and time_checked(contender, expected, f"{name} on {workload.name}")
    best = min(filter(None, peers.values()), default=None)
    return row | peers | ({"% of best peer": best / ours} if best else {})


def host_to_host(queue: cl.CommandQueue, workload: Workload) -> Row:
    source = workload.random_input()
    expected = workload.padded_by(np, source)
    in_turn, at_once = time_pinned_transfers(queue, source.nbytes, expected.nbytes)
    # In this order, so that the device is open when `auto` chooses.
    runs = {backend: configure(workload, backend) for backend in ("opencl", "cpu", "auto")}
    out = np.empty_like(expected)
    for backend, run in runs.items():
        out.view(np.uint8).fill(0x5A)
        check(run(source, out=out), expected, f"{backend} on {workload.name}")
    calls = {backend: partial(run, source, out=out) for backend, run in runs.items()}
    times = dict(zip(calls, median_ms(*calls.values()), strict=True))
    return {
        "workload": workload.name,
        "pinned in turn": in_turn,
        "pinned at once": at_once,
        **times,
        "% of in turn": in_turn / times["opencl"],
        "% of at once": at_once / times["opencl"],
        "auto chose": runs["auto"].backend,
        "% of best, auto": min(times["opencl"], times["cpu"]) / times["auto"],
    }


def time_pinned_transfers(queue: cl.CommandQueue, up_bytes: int, down_bytes: int) -> list[float]:
    """An upload and a download with no kernel: one after the other, and both at once."""

    def pair(size: int) -> tuple[Array, cl.Buffer]:
        pinned = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        host, _ = cl.enqueue_map_buffer(queue, pinned, access, 0, (size,), np.uint8)
        return host, cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)

    (host_in, device_in), (host_out, device_out) = pair(up_bytes), pair(down_bytes)

    def transfer(down_queue: cl.CommandQueue) -> None:
        up = cl.enqueue_copy(queue, device_in, host_in, is_blocking=False)
        queue.flush()
        cl.enqueue_copy(down_queue, host_out, device_out, is_blocking=False).wait()
        up.wait()

    return median_ms(partial(transfer, queue), partial(transfer, cl.CommandQueue(queue.context)))


def graph_of(workload: Workload) -> padserve.Graph:
    layer = padserve.PadLayer(paddings=workload.paddings, mode=workload.mode, pad_value=workload.pad_value)
    return padserve.Graph([layer])


def configure(workload: Workload, backend: str) -> Any:
    return graph_of(workload).configure(shape=workload.shape, dtype=workload.dtype, backend=backend)


def general_kernel(workload: Workload, x: cl.array.Array, y: cl.array.Array) -> Callable[[], Any]:
    """What serves a shape before its own build is ready. Public calls would move on to that build in mid-timing."""
    (plan,) = graph_of(workload).plan(workload.shape, workload.dtype).plans
    launcher = Launcher(Programs(x.context, x.queue.device, background=False), plan)
    source, out = (Region(array.data, Extent(range(array.nbytes))) for array in (x, y))

    def start() -> cl.array.Array:
        launcher.enqueue(x.queue, source, out)
        return y

    return start


def check(actual: Array, expected: Array, what: str) -> None:
    words = f"u{expected.itemsize}"
    if not np.array_equal(actual.reshape(-1).view(words), expected.reshape(-1).view(words)):
        raise SystemExit(f"wrong result from {what}")


def time_checked(contender: Contender, expected: Array, what: str) -> float:
    check(contender.fetch(contender.start()), expected, what)
    return time_in_flight(contender)


def time_in_flight(contender: Contender) -> float:
    """By the wall clock, for calls made back to back: a library's own overhead counts if the device has to wait."""

    def burst() -> None:
        for _ in range(_CALLS_IN_FLIGHT):
            result = contender.start()
        contender.finish(result)

    return median_ms(burst)[0] / _CALLS_IN_FLIGHT


def median_ms(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a slow spell of the machine falls on them all."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, samples in zip(calls, times, strict=True):
            call()  # Otherwise each would inherit the caches of the one before.
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    return [1e3 * statistics.median(samples) for samples in times]


def format_table(rows: Sequence[Row]) -> str:
    """Columns that start with % hold ratios of speed, and get a geometric mean."""
    ratios = {key: [row[key] for row in rows if key in row] for key in rows[0] if key.startswith("%")}
    means = {key: statistics.geometric_mean(values) for key, values in ratios.items()}
    shown = [
        {key: round(100 * value) if key in ratios else value for key, value in row.items()}
        for row in (*rows, {"workload": "geometric mean", **means})
    ]
    return tabulate(shown, "keys", "github", floatfmt=".3f")


if __name__ == "__main__":
    main()
