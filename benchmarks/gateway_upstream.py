"""A small Open Inference server on loopback, for the gateway's benchmarks and load runs.

It serves one of gateway_models.py under two names, in binary tensors only. `model` runs each request as it came.
`batcher` joins waiting requests of equal shape, as Triton's dynamic batcher does.
"""

import argparse
import asyncio
import json
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httptools
import numpy as np
import uvloop
from gateway_models import BATCHER_ROWS, MODELS, Model, Tensors, instant
from gateway_wire import HEADER_LENGTH, pack, unpack

_BATCHER_WAIT_SECONDS = 0.002
_METADATA = {
    "platform": "benchmark",
    "inputs": [{"name": name, "datatype": "INT64", "shape": [-1, -1]} for name in ("input_ids", "attention_mask")],
    "outputs": [{"name": name, "datatype": "FP32", "shape": [-1, -1]} for name in ("embedding", "scores")],
}


class Job(NamedTuple):
    inputs: Tensors
    may_join: bool
    reply: Callable[[Tensors], None]


class Accelerator:
    """Runs one batch at a time, in order of arrival, on a thread that goes straight from one to the next."""

    def __init__(self, model: Model) -> None:
        self.model, self.loop, self.thread = model, asyncio.get_running_loop(), ThreadPoolExecutor(1)
        self.waiting: deque[Job] = deque()

    def submit(self, job: Job) -> None:
        if self.model is instant:
            return job.reply(instant(**job.inputs))
        self.waiting.append(job)
        if not job.may_join or len(self.waiting) == BATCHER_ROWS:
            self._wake()
        elif len(self.waiting) == 1:
            self.loop.call_later(_BATCHER_WAIT_SECONDS, self._wake)

    def _wake(self) -> None:
        self.loop.run_in_executor(self.thread, self._run_waiting)

    def _run_waiting(self) -> None:
        while self.waiting:
            jobs = [self.waiting.popleft()]
            while self.waiting and len(jobs) < BATCHER_ROWS and _alike(jobs[0], self.waiting[0]):
                jobs.append(self.waiting.popleft())
            joined = {name: np.concatenate([job.inputs[name] for job in jobs]) for name in jobs[0].inputs}
            self.loop.call_soon_threadsafe(_share_out, jobs, self.model(**joined))


def _alike(first: Job, second: Job) -> bool:
    return first.may_join and second.may_join and first.inputs["input_ids"].shape == second.inputs["input_ids"].shape


def _share_out(jobs: list[Job], outputs: Tensors) -> None:
    rows = len(jobs[0].inputs["input_ids"])
    for index, job in enumerate(jobs):
        job.reply({name: output[index * rows : (index + 1) * rows] for name, output in outputs.items()})


class Connection(asyncio.Protocol):
    """Bare httptools, so that the server's own cost hides neither the model's nor the gateway's."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator, self.parser = accelerator, httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.path, self.chunks, self.header_length = b"", [], 0

    def on_url(self, part: bytes) -> None:
        self.path += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == HEADER_LENGTH.encode():
            self.header_length = int(value)

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        if self.path.endswith(b"/infer"):
            inputs = unpack(b"".join(self.chunks), self.header_length, "inputs")
            self.accelerator.submit(Job(inputs, b"/batcher/" in self.path, self._reply))
        else:
            document = {"extensions": ["binary_tensor_data"]} if self.path == b"/v2" else _METADATA
            self._send("content-type: application/json", json.dumps({"name": "model", **document}).encode())

    def _reply(self, outputs: Tensors) -> None:
        body, header_length = pack(outputs, "outputs", model_name="model")
        self._send(f"content-type: application/octet-stream\r\n{HEADER_LENGTH}: {header_length}", body)

    def _send(self, headers: str, body: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n{headers}\r\n\r\n".encode() + body)


async def serve(model: Model, port: int) -> None:
    accelerator = Accelerator(model)
    server = await accelerator.loop.create_server(lambda: Connection(accelerator), "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("port", type=int)
    options = parser.parse_args()
    uvloop.run(serve(MODELS[options.model](), options.port))
