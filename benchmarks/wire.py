"""`padserve serve` against the obvious FastAPI app: the server on one core, the load on another. Linux only."""

import argparse
import json
import os
import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, repeat
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from servers import LOAD_CORE, pad_request, post, started
from timing import HERE, Workload, load_workloads, numpy_pad, processor, random_tensor, show
from wire_load import Request, generate, http_request

from tools.launcher import Process

CONNECTIONS = 8
_INFER = (
    b"POST /v2/models/pad/infer HTTP/1.1\r\nHost: localhost\r\n"
    b"Inference-Header-Content-Length: %d\r\nContent-Length: %d\r\n\r\n"
)
Row = dict[str, Any]


def new_shapes(workload: Workload, data: bytes) -> Iterator[Request]:
    """About the workload's size, but no two requests of a run have the same shape and amounts."""
    *outer, height, width, last = workload["shape"]
    for serial in count():
        rows, columns = height - serial % 4, width - serial // 4 % 4
        amounts = [[serial >> shift & 7, serial >> shift + 3 & 7] for shift in (4, 10)]
        paddings = [*workload["paddings"][:-3], *amounts, workload["paddings"][-1]]
        changed = workload | {"shape": [*outer, rows, columns, last], "paddings": paddings}
        yield pad_request(changed, memoryview(data)[: len(data) // (height * width) * rows * columns])


def inference_requests(workload: Workload, data: bytes, has_ids: bool) -> Iterator[Request]:
    """As tritonclient sends them to the model `pad`."""
    pads = np.array(workload["paddings"], np.int64).T.tobytes()
    tensors = {"data": (workload["dtype"].upper(), workload["shape"], data), "pads": ("INT64", [len(pads) // 8], pads)}
    inputs = [
        {"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": len(content)}}
        for name, (datatype, shape, content) in tensors.items()
    ]
    rest = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()[1:]
    for serial in count():
        head = (b'{"id":"%d",' % serial if has_ids else b"{") + rest
        lengths = len(head), len(head) + len(data) + len(pads)
        yield [_INFER % lengths + head + data + pads]


def compare(
    name: str, entrants: dict[str, tuple[Process, Iterator[Request]]], seconds: float, rounds: int
) -> list[Row]:
    """Entrants take turns, and the median round counts. The first is the one that the others are a multiple of."""
    measured: dict[str, list[Row]] = {label: [] for label in entrants}
    for _ in range(rounds):
        for label, (server, stream) in entrants.items():
            generate(server.port, [stream] * CONNECTIONS, 0.2)
            cpu = server.cpu_seconds()
            load = generate(server.port, [stream] * CONNECTIONS, seconds)
            latencies = np.concatenate(load.latencies)
            p50, p99 = 1e3 * np.percentile(latencies, [50, 99])
            busy = {"server busy": (server.cpu_seconds() - cpu) / load.seconds, "generator busy": load.busy}
            measured[label].append({"requests/s": latencies.size / load.seconds, "p50 ms": p50, "p99 ms": p99, **busy})
    medians = {label: sorted(rows, key=lambda row: row["requests/s"])[rounds // 2] for label, rows in measured.items()}
    first = next(iter(medians.values()))["requests/s"]
    return [
        {"workload": name, "server": label, "ratio": row["requests/s"] / first, **row} for label, row in medians.items()
    ]


def throughput(workload: Workload, baseline: Process, ours: Process, seconds: float, rounds: int) -> list[Row]:
    x = random_tensor(workload)
    data, expected = x.tobytes(), numpy_pad(x, workload).tobytes()
    request = pad_request(workload, data)
    flat = {
        key: ",".join(map(str, np.ravel(workload[key]))) for key in ("dtype", "shape", "paddings", "mode", "pad_value")
    }
    raw = http_request("/v1/pad/raw?" + "&".join(map("=".join, flat.items())), data)
    assert all(msgpack.unpackb(post(server, request))["tensor"]["data"] == expected for server in (baseline, ours))
    assert post(ours, raw) == expected
    with started("ceiling", sum(map(len, request)), len(expected)) as ceiling:
        entrants = {
            "baseline": (baseline, repeat(request)),
            "padserve": (ours, repeat(request)),
            "padserve, raw": (ours, repeat(raw)),
            "bytes only": (ceiling, repeat(request)),
        }
        return compare(workload["name"], entrants, seconds, rounds)


def beside_large(ours: Process, small: Workload, large: Workload, seconds: float) -> list[Row]:
    requests = [pad_request(workload, random_tensor(workload).tobytes()) for workload in (large, small)]
    health = [b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"]
    alone = generate(ours.port, [repeat(requests[0])], seconds).latencies[0]
    _, *others = generate(ours.port, [*map(repeat, requests), repeat(health)], seconds).latencies
    rows = [{"request": f"{large['name']} alone (p50)", "ms": 1e3 * statistics.median(alone)}]
    names = (small["name"], "/health")
    return rows + [
        {"request": f"{n} beside it (p99)", "ms": 1e3 * np.percentile(t, 99)}
        for n, t in zip(names, others, strict=True)
    ]


def scaling(large: Workload, factor: int) -> Row:
    workload = large | {"shape": [factor * large["shape"][0], *large["shape"][1:]]}
    x = random_tensor(workload)
    request, moved = pad_request(workload, x.tobytes()), x.nbytes + numpy_pad(x, workload).nbytes
    with started("padserve") as server:
        before = server.forget_peak()
        generate(server.port, [repeat(request)], 0)  # The first request also pays for its pages.
        latency = statistics.median(generate(server.port, [repeat(request)], 1.5).latencies[0])
        grown = server.memory("VmHWM") - before
    return {
        "size": f"{factor} x {large['name']}",
        "ms": 1e3 * latency,
        "body + reply MB": moved / 1e6,
        "peak growth MB": grown / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, default=HERE / "workloads.jsonl")
    parser.add_argument("--seconds", type=float, default=2, help="of each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CORE})
    suite, timing = load_workloads(options.workloads, "http"), (options.seconds, options.rounds)
    print(f"{processor()}; {CONNECTIONS} keep-alive connections")
    with ExitStack() as stack:
        servers = {label: stack.enter_context(started(label)) for label in ("baseline", "padserve")}
        show("Throughput", [row for workload in suite for row in throughput(workload, *servers.values(), *timing)])
        rows = []
        for workload in suite[:2]:
            data = random_tensor(workload).tobytes()
            entrants = {label: (server, new_shapes(workload, data)) for label, server in servers.items()}
            rows += compare(workload["name"], entrants, *timing)
        show("Every request a new shape", rows)
        data, labels = random_tensor(suite[0]).tobytes(), {"no id": False, "a new id each": True}
        entrants = {
            label: (servers["padserve"], inference_requests(suite[0], data, ids)) for label, ids in labels.items()
        }
        show("Open Inference", compare(suite[0]["name"], entrants, *timing))
        show(
            "Small requests beside large ones", beside_large(servers["padserve"], suite[0], suite[-1], options.seconds)
        )
    show("One request at a time, on a fresh server", [scaling(suite[-1], factor) for factor in (1, 4, 10)])


if __name__ == "__main__":
    main()
