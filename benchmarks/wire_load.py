"""A closed-loop load generator for loopback: keep-alive connections, each with one request under way."""

import random
import re
import select
import socket
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Request = Sequence[bytes | memoryview]
_LENGTH = re.compile(rb"\ncontent-length: (\d+)", re.IGNORECASE)
_TRUNCATE = socket.MSG_TRUNC
"""Linux then drops a TCP socket's bytes without copying them, which keeps the generator ahead of any server."""


class Load(NamedTuple):
    latencies: list[list[float]]
    """Seconds, for each connection."""
    seconds: float
    busy: float
    """The share of its core that the generator used."""


def http_request(path: str, *body: bytes | memoryview) -> Request:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/vnd.msgpack\r\n"
    parts = [f"{head}Content-Length: {sum(map(len, body))}\r\n\r\n".encode(), *body]
    return [b"".join(parts)] if sum(map(len, parts)) < 1 << 14 else parts


class _Connection:
    def __init__(self, port: int, requests: Iterator[Request], poll: select.epoll) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        self.requests, self.poll, self.latencies = requests, poll, []
        self.is_sending = False
        poll.register(self.socket, select.EPOLLIN)

    def begin(self) -> None:
        self.unsent, self.head, self.unread, self.start = list(next(self.requests)), b"", 0, time.perf_counter()
        self.send()

    def send(self) -> None:
        sent = self.socket.sendmsg(self.unsent)
        while self.unsent and sent >= len(self.unsent[0]):
            sent -= len(self.unsent.pop(0))
        if self.unsent:
            self.unsent[0] = memoryview(self.unsent[0])[sent:]
        if bool(self.unsent) != self.is_sending:
            self.is_sending = not self.is_sending
            self.poll.modify(self.socket, select.EPOLLOUT if self.is_sending else select.EPOLLIN)

    def receive(self, scratch: bytearray) -> bool:
        """Whether the reply is complete."""
        if self.unread:
            received = self.socket.recv_into(scratch, min(self.unread, len(scratch)), _TRUNCATE)
            assert received, "the server hung up"
            self.unread -= received
        else:
            chunk = self.socket.recv(8192)
            assert chunk, "the server hung up"
            self.head += chunk
            head, found, rest = self.head.partition(b"\r\n\r\n")
            if not found:
                return False
            assert head.startswith(b"HTTP/1.1 200"), self.head[:400]
            self.unread = int(_LENGTH.search(head)[1]) - len(rest)
        return not self.unread


def generate(port: int, streams: Sequence[Iterator[Request]], seconds: float) -> Load:
    """One connection for each stream. Requests under way at the end are finished and counted."""
    scratch = bytearray(8 << 20)
    with select.epoll() as poll:
        connections = [_Connection(port, stream, poll) for stream in streams]
        active = {connection.socket.fileno(): connection for connection in connections}
        start, cpu = time.perf_counter(), time.process_time()
        for connection in connections:
            connection.begin()
        while active:
            events = poll.poll(60)
            assert events, "the server is silent"
            for number, _ in events:
                connection = active[number]
                if connection.is_sending:
                    connection.send()
                elif connection.receive(scratch):
                    now = time.perf_counter()
                    connection.latencies.append(now - connection.start)
                    if now < start + seconds:
                        connection.begin()
                    else:
                        active.pop(number).socket.close()
    elapsed = time.perf_counter() - start
    return Load([connection.latencies for connection in connections], elapsed, (time.process_time() - cpu) / elapsed)


def generate_at(port: int, requests: Iterator[Request], rate: float, seconds: float) -> list[float]:
    """The latencies of small requests that come as a Poisson process, each on a connection that is idle then."""
    scratch, chance = bytearray(1 << 20), random.Random(0)
    with select.epoll() as poll:
        connections = [_Connection(port, requests, poll) for _ in range(256)]
        by_number, idle = {each.socket.fileno(): each for each in connections}, list(connections)
        due, latencies = time.perf_counter(), []
        end = due + seconds
        while due < end or len(idle) < len(connections):
            if idle and time.perf_counter() >= due < end:
                idle.pop().begin()
                due += chance.expovariate(rate)
            # Unlike epoll's own wait, this one is finer than a millisecond.
            select.select([poll], [], [], max(due - time.perf_counter(), 0) if due < end and idle else 1)
            for number, _ in poll.poll(0):
                if (connection := by_number[number]).receive(scratch):
                    latencies.append(time.perf_counter() - connection.start)
                    idle.append(connection)
    for connection in connections:
        connection.socket.close()
    return latencies
