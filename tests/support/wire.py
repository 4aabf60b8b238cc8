"""HTTP by hand, for what well-behaved clients never do."""

import socket
from typing import NamedTuple

import msgpack
import numpy as np

from tests.support.server import tensor_of


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes


def head(path="/v1/pad", length=None, *extra, content_type="application/vnd.msgpack"):
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Type: {content_type}", framing, *extra]
    return "\r\n".join([*lines, "", ""]).encode()


def request(body, *extra, path="/v1/pad"):
    return head(path, len(body), *extra) + body


def chunked(body, size):
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])


def pad_case(seed, size):
    """A request for about `size` bytes that no other seed shares, and the right output."""
    array = np.frombuffer(np.random.default_rng(seed).bytes(size // 100 * 100), np.uint8).reshape(-1, 100)
    return msgpack.packb({"tensor": tensor_of(array), "paddings": 1}), np.pad(array, 1)


class Connection:
    def __init__(self, server, window=None):
        self.socket = socket.socket()
        if window:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        self.socket.settimeout(60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect(("127.0.0.1", server.port))
        self.file = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def read_head(self):
        status = int(self.file.readline().split()[1])
        lines = (line.decode().partition(":") for line in iter(self.file.readline, b"\r\n"))
        return status, {name.lower(): value.strip() for name, _, value in lines}

    def read(self):
        status, headers = self.read_head()
        return Response(status, headers, self.file.read(int(headers.get("content-length", 0))))

    def ask(self, data):
        self.send(data)
        return self.read()

    def close(self):
        self.file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
