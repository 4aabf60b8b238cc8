"""Servers for the benchmarks, pinned to one core, and requests for them."""

import os
import sys

import msgpack
from timing import HERE, Workload
from wire_load import Request, http_request

from tools.launcher import Process, Server, free_port

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[-2:]
TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
PINNED = ("taskset", "-c", SERVER_CORE)


def started(kind: str, *arguments: int | str) -> Process:
    """`kind` is `padserve`, or one of those in wire_peers.py."""
    if kind == "padserve":
        return Server(*arguments, env={}, prefix=PINNED)
    port = free_port()
    command = [*PINNED, sys.executable, HERE / "wire_peers.py", kind, port, *arguments]
    return Process(command, port, TUNED_MALLOC, ready_path=None)


def post(server: Process, request: Request) -> bytes:
    head, _, body = b"".join(request).partition(b"\r\n\r\n")
    headers = {"content-type": "application/vnd.msgpack"}
    return server.http.post(head.split()[1].decode(), content=body, headers=headers).raise_for_status().content


def pad_request(workload: Workload, data: bytes) -> Request:
    fields = {key: workload[key] for key in ("paddings", "mode", "pad_value")}
    head = msgpack.packb({**fields, "tensor": {"dtype": workload["dtype"], "shape": workload["shape"], "data": None}})
    return http_request("/v1/pad", head[:-1] + b"\xc6" + len(data).to_bytes(4, "big"), data)
