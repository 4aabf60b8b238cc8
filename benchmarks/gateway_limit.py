"""The least that a batching gateway in Python must do, as a limit: `gateway_limit.py PORT UPSTREAM_PORT`.

It takes one row of `input_ids` in binary, and gives back a row of the upstream's one output. It checks nothing, counts
nothing, and handles no fault.
"""

import asyncio
import sys
from collections import deque

import httptools
import msgspec
import numpy as np
import uvloop
from gateway_wire import HEADER_LENGTH, pack, unpack

MOST_ROWS, BATCHES_AT_ONCE = 256, 2
_HEADER_LENGTH = HEADER_LENGTH.encode()
_LENGTHS = b"content-length: %d\r\n" + _HEADER_LENGTH + b": %d\r\n\r\n"
waiting: deque[tuple[bytes, asyncio.Transport]] = deque()
has_work = asyncio.Event()


class Client(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.parser, self.body = transport, httptools.HttpRequestParser(self), b""

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == _HEADER_LENGTH:
            self.start = int(value)

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        size = msgspec.json.decode(self.body[: self.start])["inputs"][0]["parameters"]["binary_data_size"]
        waiting.append((self.body[self.start : self.start + size], self.transport))
        self.body = b""
        has_work.set()


async def keep_sending(port: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)
    while await has_work.wait():
        if not waiting:
            has_work.clear()
            continue
        rows, transports = zip(*[waiting.popleft() for _ in range(min(len(waiting), MOST_ROWS))], strict=True)
        lengths = np.array(list(map(len, rows))) // 8
        is_content = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(is_content.shape, np.int64)
        ids[is_content] = np.frombuffer(b"".join(rows), np.int64)
        body, start = pack({"input_ids": ids, "attention_mask": is_content.astype(np.int64)}, "inputs")
        writer.write(b"POST /v2/models/model/infer HTTP/1.1\r\n" + _LENGTHS % (len(body), start) + body)

        lines = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[1:-2]
        headers = dict(line.split(b": ") for line in lines)
        body = await reader.readexactly(int(headers[b"content-length"]))
        [(name, output)] = unpack(body, int(headers[_HEADER_LENGTH]), "outputs").items()
        sample, start = pack({name: output[:1]}, "outputs", model_name="model")
        head, data = b"HTTP/1.1 200 OK\r\n" + _LENGTHS % (len(sample), start) + sample[:start], output.data.cast("B")
        size = len(sample) - start
        for row, transport in enumerate(transports):
            transport.write(head + data[row * size : (row + 1) * size])


async def serve(port: int, upstream_port: int) -> None:
    await asyncio.get_running_loop().create_server(Client, "127.0.0.1", port, backlog=2048)
    await asyncio.gather(*[keep_sending(upstream_port) for _ in range(BATCHES_AT_ONCE)])


if __name__ == "__main__":
    uvloop.run(serve(*map(int, sys.argv[1:])))
