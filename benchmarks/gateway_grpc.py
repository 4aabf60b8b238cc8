"""A closed-loop load over gRPC. Its client is slower than the gateway, so only the gateway's CPU time says much."""

import asyncio
import time
from collections.abc import Iterator

import grpc
import numpy as np

from padserve.formats.grpc import messages
from padserve.formats.grpc.envelope import describe, with_raw


def message_of(model: str, inputs: dict[str, np.ndarray], request_id: str) -> bytes:
    described = [describe(name, array) for name, array in inputs.items()]
    head = messages.write("InferRequest", model_name=model, id=request_id, inputs=described)
    return with_raw("InferRequest", head, inputs.values())


def generate_grpc(port: int, stream: Iterator[bytes], clients: int, seconds: float) -> list[float]:
    """The latencies."""
    latencies: list[float] = []

    async def client(infer: grpc.aio.UnaryUnaryMultiCallable, end: float) -> None:
        while (start := time.perf_counter()) < end:
            await infer(next(stream))
            latencies.append(time.perf_counter() - start)

    async def run() -> None:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            infer, end = channel.unary_unary(f"/{messages.SERVICE}/ModelInfer"), time.perf_counter() + seconds
            await asyncio.gather(*[client(infer, end) for _ in range(clients)])

    asyncio.run(run())
    return latencies
