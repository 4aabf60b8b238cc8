"""The servers that padserve is measured against: `baseline PORT`, and `ceiling PORT REQUEST_BYTES REPLY_BYTES`."""

import asyncio
import sys

import msgpack
import numpy as np
import uvicorn
import uvloop
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

app = FastAPI()


class Tensor(BaseModel):
    dtype: str
    shape: list[int]
    data: bytes


class PadRequest(BaseModel):
    tensor: Tensor
    paddings: list[tuple[int, int]]
    mode: str = "constant"
    pad_value: float = 0


@app.post("/v1/pad")
async def pad(request: Request) -> Response:
    """The obvious app."""
    job = PadRequest.model_validate(msgpack.unpackb(await request.body()))
    array = np.frombuffer(job.tensor.data, job.tensor.dtype).reshape(job.tensor.shape)
    value = {"constant_values": job.pad_value} if job.mode == "constant" else {}
    out = np.pad(array, job.paddings, job.mode, **value)
    reply = {"tensor": {"dtype": job.tensor.dtype, "shape": out.shape, "data": out.data}}
    return Response(msgpack.packb(reply), media_type="application/vnd.msgpack")


class Ceiling(asyncio.BufferedProtocol):
    """Parses nothing and pads nothing: it counts a request's bytes and sends a reply's. It shows how fast the load
    generator and the sockets can go."""

    def __init__(self, request: memoryview, reply: bytes) -> None:
        self.request, self.reply, self.received = request, reply, 0

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.request[self.received :]

    def buffer_updated(self, nbytes: int) -> None:
        self.received = (self.received + nbytes) % len(self.request)
        if not self.received:
            self.transport.write(self.reply)


async def serve_ceiling(port: int, request_bytes: int, reply_bytes: int) -> None:
    request = memoryview(bytearray(request_bytes))
    reply = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % reply_bytes + b"x" * reply_bytes
    server = await asyncio.get_running_loop().create_server(lambda: Ceiling(request, reply), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1] == "baseline":
        uvicorn.run(app, port=int(sys.argv[2]), loop="uvloop", http="httptools", access_log=False, log_level="error")
    else:
        uvloop.run(serve_ceiling(*map(int, sys.argv[2:])))
