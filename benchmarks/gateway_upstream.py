"""A small Open Inference server on loopback, for the gateway's benchmarks and load runs.

It serves one of gateway_models.py under several names, in binary tensors only. `model` runs each request as it came.
`sorted-N` is a batcher inside the server: it sorts what waits by length, and pads that into batches of N rows.
`GET /ceiling` gives the model's rate on sorted batches with no wire.
"""

import argparse
import asyncio
import json
import re
import timeit
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httptools
import numpy as np
import uvloop
from gateway_models import MODELS, Model, Tensors, embedder, instant, sentences
from gateway_wire import HEADER_LENGTH, pack, unpack

_BATCHER_WAIT_SECONDS = 0.002
_CEILING_ROWS = 256
_METADATA = {
    "platform": "benchmark",
    "inputs": [{"name": name, "datatype": "INT64", "shape": [-1, -1]} for name in ("input_ids", "attention_mask")],
    "outputs": [{"name": name, "datatype": "FP32", "shape": [-1, -1]} for name in ("embedding", "scores")],
}


class Job(NamedTuple):
    inputs: Tensors
    batch_rows: int
    """0 for a request that runs as it came."""
    reply: Callable[[Tensors], None]

    @property
    def length(self) -> int:
        return self.inputs["input_ids"].shape[1]


class Accelerator:
    """Runs one batch at a time, on a thread that goes straight from one to the next."""

    def __init__(self, model: Model) -> None:
        self.model, self.loop, self.thread = model, asyncio.get_running_loop(), ThreadPoolExecutor(1)
        self.waiting: deque[Job] = deque()

    def submit(self, job: Job) -> None:
        if self.model in (instant, embedder):
            return job.reply(self.model(**job.inputs))
        self.waiting.append(job)
        if len(self.waiting) >= job.batch_rows:
            self._wake()
        elif len(self.waiting) == 1:
            self.loop.call_later(_BATCHER_WAIT_SECONDS, self._wake)

    def _wake(self) -> None:
        self.loop.run_in_executor(self.thread, self._run_waiting)

    def _run_waiting(self) -> None:
        while self.waiting:
            if not (rows := self.waiting[0].batch_rows):
                job = self.waiting.popleft()
                self.loop.call_soon_threadsafe(job.reply, self.model(**job.inputs))
                continue
            jobs = sorted([self.waiting.popleft() for _ in range(len(self.waiting))], key=lambda job: job.length)
            for start in range(0, len(jobs), rows):
                batch = jobs[start : start + rows]
                self.loop.call_soon_threadsafe(_share_out, batch, self.model(**_padded([job.inputs for job in batch])))


def _padded(requests: list[Tensors]) -> Tensors:
    """They have one row each, and the longest is last."""
    joined = {name: np.zeros((len(requests), x.shape[1]), x.dtype) for name, x in requests[-1].items()}
    for row, inputs in enumerate(requests):
        for name, x in inputs.items():
            joined[name][row, : x.shape[1]] = x
    return joined


def _share_out(jobs: list[Job], outputs: Tensors) -> None:
    for row, job in enumerate(jobs):
        job.reply(
            {"embedding": outputs["embedding"][row : row + 1], "scores": outputs["scores"][row : row + 1, : job.length]}
        )


def _ceiling(model: Model) -> float:
    """Requests a second, at the best of three passes."""
    requests = [{"input_ids": ids, "attention_mask": np.ones_like(ids)} for ids in sorted(sentences(), key=np.size)]
    batches = [_padded(requests[start : start + _CEILING_ROWS]) for start in range(0, len(requests), _CEILING_ROWS)]
    return len(requests) / min(timeit.repeat(lambda: [model(**batch) for batch in batches], repeat=3, number=1))


class Connection(asyncio.Protocol):
    """Bare httptools, so that the server's own cost hides neither the model's nor the gateway's."""

    def __init__(self, accelerator: Accelerator, max_batch_size: int) -> None:
        self.config = {"max_batch_size": max_batch_size}
        self.metadata = _METADATA | {"outputs": _METADATA["outputs"][: 1 if accelerator.model is embedder else 2]}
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
            batcher = re.search(rb"/sorted-(\d+)/", self.path)
            return self.accelerator.submit(Job(inputs, int(batcher[1]) if batcher else 0, self._reply))
        if self.path == b"/ceiling":
            document = {"rate": _ceiling(self.accelerator.model)}
        elif self.path == b"/v2":
            document = {"extensions": ["binary_tensor_data"]}
        else:
            document = self.config if self.path.endswith(b"/config") else self.metadata
        self._send("content-type: application/json", json.dumps({"name": "model", **document}).encode())

    def _reply(self, outputs: Tensors) -> None:
        body, header_length = pack(outputs, "outputs", model_name="model")
        self._send(f"content-type: application/octet-stream\r\n{HEADER_LENGTH}: {header_length}", body)

    def _send(self, headers: str, body: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n{headers}\r\n\r\n".encode() + body)


async def serve(model: Model, port: int, max_batch_size: int) -> None:
    accelerator = Accelerator(model)
    server = await accelerator.loop.create_server(
        lambda: Connection(accelerator, max_batch_size), "127.0.0.1", port, backlog=1024
    )
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("port", type=int)
    parser.add_argument("--max-batch-size", type=int, default=0, help="for its config to state")
    options = parser.parse_args()
    uvloop.run(serve(MODELS[options.model](), options.port, options.max_batch_size))
