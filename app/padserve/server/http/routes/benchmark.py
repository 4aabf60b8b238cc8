"""/v1/benchmark."""

from padserve.formats.schemas import replies
from padserve.formats.schemas.requests import BenchmarkRequest
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply
from padserve.service.benchmark import run_benchmark


async def benchmark(exchange: Exchange) -> Reply:
    """Time the backends now, on random data, each result checked first. One runs at a time, for 10 s at most."""
    request = await exchange.parse(BenchmarkRequest.parse) if exchange.body else BenchmarkRequest()
    return exchange.reply({"results": await run_benchmark(exchange, request)})


ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/benchmark",
        benchmark,
        "Time the backends",
        request=BenchmarkRequest,
        example={"dtype": "float32", "shape": [64, 56, 56], "paddings": 1, "axes": [1, 2], "iterations": 20},
        reply=replies.BenchmarkReply,
    )
]
