"""A crowd of large requests against a small budget, how soon each limit refuses, and how soon the server starts."""

import gzip
import http.client
import os
import resource
import statistics
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgpack
from servers import LOAD_CORE, pad_request, started
from timing import HERE, load_workloads, numpy_pad, random_tensor, show

from padserve.formats.compression import zstd
from tools.launcher import Process

MIB = 1 << 20
MSGPACK = {"content-type": "application/vnd.msgpack"}
Row = dict[str, Any]


def ask(server: Process, path: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, bytes, float]:
    """The seconds count from the end of the upload."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers)
        start, response = time.perf_counter(), connection.getresponse()
        return response.status, response.read(), time.perf_counter() - start
    finally:
        connection.close()


def crowd(clients: int = 100, budget: int = 256 * MIB) -> Row:
    workload = load_workloads(HERE / "workloads.jsonl", "http")[-1]
    x = random_tensor(workload)
    body, expected = b"".join(pad_request(workload, x.tobytes())[1:]), numpy_pad(x, workload).tobytes()

    def call() -> str:
        status, reply, _ = ask(server, "/v1/pad", body, MSGPACK)
        return str(status) if status != 200 else "right" if reply.endswith(expected) else "wrong"

    with started("padserve", "--max-inflight-bytes", budget) as server, ThreadPoolExecutor(clients) as threads:
        before, health = server.forget_peak(), []
        calls = [threads.submit(call) for _ in range(clients)]
        while not all(pending.done() for pending in calls):
            status, _, seconds = ask(server, "/health", None, {})
            assert status == 200
            health.append(seconds)
            time.sleep(0.05)
        grown = server.memory("VmHWM") - before
    outcomes = Counter(done.result() for done in calls)
    return {**outcomes, "growth MiB": grown / MIB, "of budget": grown / budget, "slowest /health ms": 1e3 * max(health)}


def refusals() -> list[Row]:
    one, zeros, long = {"dtype": "uint8", "data": [1]}, bytes(257 * MIB), 100_000_000
    array = b"\xdd" + long.to_bytes(4, "big")
    cases = {
        "a body of 257 MiB": (zeros, {}),
        "an output of 100 GB": (msgpack.packb({"tensor": one, "paddings": 5 * 10**10}), MSGPACK),
        "gzip that expands past the limit": (gzip.compress(zeros, 6), {"content-encoding": "gzip"}),
        "deflate, the same": (zlib.compress(zeros), {"content-encoding": "deflate"}),
        "zstd, the same": (zstd.compress(zeros), {"content-encoding": "zstd"}),
        "JSON, 10^8 brackets": (b"[" * long, {}),
        "JSON, 10^8 amounts": (b'{"paddings":[' + b"0," * long + b"0]}", {}),
        "JSON, 10^8 elements": (b'{"tensor":{"data":[' + b"0," * long + b"0]}}", {}),
        "JSON, 125,000 lists for a shape": (b'{"tensor":{"shape":[' + b"[]," * 125_000 + b"0]}}", {}),
        "msgpack, 10^8 lists for amounts": (b"\x81\xa8paddings" + array + b"\x90" * long, MSGPACK),
        "msgpack, 10^6 lists for amounts": (msgpack.packb({"tensor": one, "paddings": [[]] * 10**6}), MSGPACK),
        "msgpack, 10^8 elements": (b"\x81\xa6tensor\x81\xa4data" + array + bytes(long), MSGPACK),
        "msgpack, 10^8 tensors": (b"\x81\xa7tensors" + array + b"\x80" * long, MSGPACK),
    }
    with started("padserve") as server:
        cap = server.memory("VmData") + 600 * MIB
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        answers = {name: ask(server, "/v1/pad", body, headers) for name, (body, headers) in cases.items()}
    return [{"request": name, "status": status, "ms": 1e3 * seconds} for name, (status, _, seconds) in answers.items()]


def start_up() -> list[Row]:
    os.environ["OCL_ICD_VENDORS"] = "/nonexistent"
    times: dict[str, list[float]] = {"baseline": [], "padserve": []}
    for _ in range(7):
        for kind, samples in times.items():
            start = time.perf_counter()
            with started(kind):
                samples.append(time.perf_counter() - start)
    medians = {kind: statistics.median(samples) for kind, samples in times.items()}
    return [{"server": kind, "seconds": s, "ratio": s / medians["baseline"]} for kind, s in medians.items()]


if __name__ == "__main__":
    os.sched_setaffinity(0, {LOAD_CORE})
    show("100 requests of 25 MB at once, with a budget of 256 MiB", [crowd()])
    show("Refusals at the default limits, with 600 MiB of memory to spare", refusals())
    show("Until ready, with no OpenCL driver", start_up())
