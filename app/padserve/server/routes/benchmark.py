"""/v1/benchmark."""

import time
from functools import partial
from typing import Any

from padserve.bench import Trial
from padserve.core.descriptor import describe
from padserve.core.layer import LayerFields, Step
from padserve.errors import InvalidRequest, Overloaded, TooLarge
from padserve.formats import replies
from padserve.formats.requests import BenchmarkRequest
from padserve.server.exchange import Exchange, Reply
from padserve.server.gate import Endpoint

_SECONDS = 10.0
_TIMED_SECONDS = 4.0
"""For all contestants. The rest is for making the data, and for the runs that are checked."""
_MAX_ELEMENTS = 1 << 26
_FRAME, _FRAME_BORDER = [1, 480, 640, 3], [[0, 0], [8, 8], [8, 8], [0, 0]]


def _plan(request: BenchmarkRequest) -> Step:
    layer: LayerFields = request
    if request.paddings is None and request.fit is None:
        is_frame = request.shape is None and request.axes is None
        layer = request.model_copy(update={"paddings": _FRAME_BORDER if is_frame else 1, "dialect": "numpy"})
    layer.check_complete()
    tensor = describe(
        request.dtype or "uint8", _FRAME if request.shape is None else request.shape, request.quantization
    )
    step = layer.apply(tensor)
    if (size := max(tensor.size, step.output.size)) > _MAX_ELEMENTS:
        raise TooLarge(f"a benchmark of {size} elements is past the limit of {_MAX_ELEMENTS}", "shape")
    return step


async def benchmark(exchange: Exchange) -> Reply:
    """Time the backends now, on random data, each result checked first. One runs at a time, for 10 s at most."""
    service, pool = exchange.service, exchange.service.pool
    request = await exchange.parse(BenchmarkRequest.parse) if exchange.body else BenchmarkRequest()
    step = _plan(request)
    service.check_output(step.output)
    if step.plan.input_bytes > (limit := service.settings.max_body_bytes):
        raise TooLarge(f"the input would be {step.plan.input_bytes} bytes, past the limit of {limit}", "shape")
    if request.backends == []:
        raise InvalidRequest("backends is empty; leave it out for all of them", "backends")
    if service.is_benchmarking:
        raise Overloaded("another benchmark is running")
    service.is_benchmarking = True
    try:
        deadline = time.monotonic() + _SECONDS
        needed = step.plan.input_bytes + 3 * step.plan.output_bytes
        await exchange.reserve(len(exchange.body) + needed, len(exchange.body))
        service.buffers.make_room(needed)
        names: Any = request.backends or dict.fromkeys(status.name for status in pool.statuses() if status.available)
        trial = await pool.offload(partial(Trial, step.plan, request.iterations, _TIMED_SECONDS / (len(names) + 1)))
        results = []
        for name in names:
            if time.monotonic() + trial.seconds + 3 * trial.numpy.median > deadline:
                raise TooLarge(f"the benchmark would pass its limit of {_SECONDS:g} s; use a smaller shape", "shape")
            results.append(await pool.run(name, step.plan.output_bytes, trial.result))
    finally:
        service.is_benchmarking = False
    return exchange.reply({"results": results})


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
