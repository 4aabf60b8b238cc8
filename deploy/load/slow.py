"""Slow and heavy clients against a server with its default settings, beside others who must not notice them."""

import json
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPResponse
from typing import NamedTuple

import httpx
import numpy as np

from tools.launcher import Server

BUDGET = 1 << 30
_TICK_SECONDS = 0.1
_BYTES = np.random.default_rng(0).bytes(1 << 20)
Client = Callable[[int, threading.Event], str]
"""Takes the port, and an event that tells it to finish. Returns its outcome."""


def _post(port: int, path: str, framing: str, window: int | None = None) -> socket.socket:
    connection = socket.socket()
    if window:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    connection.settimeout(120)
    connection.connect(("127.0.0.1", port))
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n".encode())
    return connection


def _pieces(size: int, head_start: int, rate: int, finish: threading.Event) -> Iterator[bytes]:
    """`head_start` bytes at once, then `rate` a second until told to finish, then the rest at once."""
    done = 0
    while done < size:
        is_slow = done >= head_start and not finish.wait(_TICK_SECONDS)
        piece = _BYTES[done % len(_BYTES) :][: min(size - done, int(rate * _TICK_SECONDS) if is_slow else size)]
        done += len(piece)
        yield piece


def upload(port: int, finish: threading.Event, size: int, rate: int, head_start: int = 0, chunked: bool = False) -> str:
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {size}"
    with _post(port, "/v1/pad/raw?dtype=uint8&shape=-1&paddings=0,1", framing) as connection:
        for piece in _pieces(size, head_start, rate, finish):
            connection.sendall(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        connection.sendall(b"0\r\n\r\n" if chunked else b"")
        with closing(HTTPResponse(connection)) as reply:
            reply.begin()
            if reply.status != 200:
                return f"status {reply.status}"
            is_right = all(reply.read(len(piece)) == piece for piece in _pieces(size, size, 0, finish))
            return "right" if is_right and reply.read() == b"\0" else "wrong"


def never_read(port: int, finish: threading.Event, size: int) -> str:
    with _post(port, f"/v1/pad/raw?dtype=uint8&shape=1&paddings=0,{size - 1}", "Content-Length: 1", 4096) as connection:
        connection.sendall(b"x")
        finish.wait()
    return "left"


def ask_for_much_and_leave(port: int, finish: threading.Event) -> str:
    layers = [{"paddings": [[0, 200_000_000]], "mode": "wrap"}]
    layers += [{"paddings": [[1, 1]], "mode": ("reflect", "wrap")[index % 2]} for index in range(15)]
    tensor = {"dtype": "uint8", "shape": [3], "data": "AQID"}
    body = json.dumps({"tensor": tensor, "layers": layers, "backend": "reference"}).encode()
    with _post(port, "/v1/pad", f"Content-Length: {len(body)}") as connection:
        connection.sendall(body)
        finish.wait(0.5)
    return "left"


CROWDS: dict[str, Sequence[Client]] = {
    "4 chunked uploads at 32 KB/s": [partial(upload, size=2_000_000, rate=32_000, head_start=200_000, chunked=True)]
    * 4,
    "2 uploads of 252 MB that trickle": [partial(upload, size=252_000_000, rate=1000)] * 2,
    "60 uploads of 20 MB at 100 KB/s": [partial(upload, size=20_000_000, rate=100_000)] * 60,
    "40 uploads of 20 MB that slow down at 18 MB": [
        partial(upload, size=20_000_000, rate=100_000, head_start=18_000_000)
    ]
    * 40,
    "2 replies of 512 MiB, never read": [partial(never_read, size=512 << 20)] * 2,
    "12 replies of 100 MB, never read": [partial(never_read, size=100_000_000)] * 12,
    "2 long jobs whose clients have left": [ask_for_much_and_leave] * 2,
}
_PROBES = {"small": (32, 32, 3), "1080p": (1080, 1920, 3)}


class Observed(NamedTuple):
    slowest_seconds: dict[str, float]
    probe_outcomes: set[str]
    crowd_outcomes: set[str]
    growth: int
    """Of the server's resident memory, at its peak."""


def _probe(server: Server, shape: tuple[int, ...]) -> tuple[float, str]:
    frame = np.resize(np.frombuffer(_BYTES, np.uint8), shape)
    path, start = f"/v1/pad/raw?dtype=uint8&shape={shape}&paddings=4&axes=0,1", time.perf_counter()
    with suppress(httpx.TransportError):
        reply = server.http.post(path, content=frame.tobytes())
        seconds, is_right = (
            time.perf_counter() - start,
            reply.content == np.pad(frame, [(4, 4)] * 2 + [(0, 0)]).tobytes(),
        )
        return seconds, "right" if is_right else f"status {reply.status_code}"
    return time.perf_counter() - start, "no reply"


def observe(server: Server, crowd: Sequence[Client], seconds: float) -> Observed:
    """Sends a small request and a 1080p frame in turn beside the crowd, and then lets the crowd finish."""
    before, finish = server.forget_peak(), threading.Event()
    slowest, outcomes, deadline = dict.fromkeys(_PROBES, 0.0), set(), time.monotonic() + seconds
    with ThreadPoolExecutor(len(crowd)) as threads:
        clients = [threads.submit(client, server.port, finish) for client in crowd]
        try:
            while time.monotonic() < deadline:
                for name, shape in _PROBES.items():
                    taken, outcome = _probe(server, shape)
                    slowest[name] = max(slowest[name], taken)
                    outcomes.add(outcome)
                time.sleep(_TICK_SECONDS)
        finally:
            finish.set()
    return Observed(slowest, outcomes, {client.result() for client in clients}, server.peak_rss - before)
