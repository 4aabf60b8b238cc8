"""Server processes for the benchmarks, pinned to one core, on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import msgpack
from timing import HERE, Workload
from wire_load import Request, http_request

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[-2:]
TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


class Server(NamedTuple):
    port: int
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory(self, field: str) -> int:
        return 1024 * int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0])

    def forget_peak(self) -> int:
        """Returns the resident bytes, from which the peak starts again."""
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")
        return self.memory("VmRSS")

    def post(self, request: Request) -> bytes:
        head, _, body = b"".join(request).partition(b"\r\n\r\n")
        url, headers = (
            f"http://127.0.0.1:{self.port}{head.split()[1].decode()}",
            {"content-type": "application/vnd.msgpack"},
        )
        return httpx.post(url, content=body, headers=headers, timeout=60, trust_env=False).raise_for_status().content


@contextmanager
def started(kind: str, *arguments: int | str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if kind == "padserve":
        command, env = ["-m", "padserve", "serve", "--port", port, *arguments], {}
    else:
        command, env = [HERE / "wire_peers.py", kind, port, *arguments], TUNED_MALLOC
    pinned = ["taskset", "-c", SERVER_CORE, sys.executable, *command]
    with subprocess.Popen(map(str, pinned), env=os.environ | env, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready(kind, port):
                assert process.poll() is None, f"the {kind} server did not start"
                time.sleep(0.01)
            yield Server(port, process.pid)
        finally:
            process.terminate()


def is_ready(kind: str, port: int) -> bool:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)):
            return False
        if kind != "padserve":
            return True
        probe.sendall(b"GET /health/ready HTTP/1.1\r\n\r\n")
        return probe.recv(4096).startswith(b"HTTP/1.1 200")


def pad_request(workload: Workload, data: bytes) -> Request:
    fields = {key: workload[key] for key in ("paddings", "mode", "pad_value")}
    head = msgpack.packb({**fields, "tensor": {"dtype": workload["dtype"], "shape": workload["shape"], "data": None}})
    return http_request("/v1/pad", head[:-1] + b"\xc6" + len(data).to_bytes(4, "big"), data)
