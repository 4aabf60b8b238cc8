"""Times the backends for a client."""

import time
from functools import partial
from typing import Any

from padserve.backends.progress import Progress, StoppedError
from padserve.backends.timing import Benchmark
from padserve.core.descriptor import describe
from padserve.core.layer import LayerFields
from padserve.core.steps import Step, apply_layer
from padserve.errors import InvalidRequest, Overloaded, TooLarge
from padserve.formats.schemas.requests import BenchmarkRequest
from padserve.service.execution import run_on
from padserve.service.ticket import Ticket

_SECONDS = 10.0
_STOPPING_SECONDS = 1.5
"""The longest piece of work that cannot be stopped is one call of `numpy.pad`."""
_TIMED_SECONDS = 4.0
"""Shared among all contestants. The rest of the time is for making the data, and for the runs that are checked."""
_MAX_ELEMENTS = 1 << 26
_FRAME, _FRAME_BORDER = [1, 480, 640, 3], [[0, 0], [8, 8], [8, 8], [0, 0]]


async def run_benchmark(ticket: Ticket, request: BenchmarkRequest) -> list[dict[str, Any]]:
    service, step = ticket.service, _plan(request)
    service.check_output(step.output)
    if step.plan.input_bytes > (limit := service.settings.max_body_bytes):
        raise TooLarge(f"the input would be {step.plan.input_bytes} bytes, past the limit of {limit}", "shape")
    if request.backends == []:
        raise InvalidRequest("backends is empty; leave it out for all of them", "backends")
    if service.is_benchmarking:
        raise Overloaded("another benchmark is running")
    service.is_benchmarking = True
    try:
        await ticket.hold(step.plan.input_bytes + 3 * step.plan.output_bytes)
        ticket.progress = Progress()
        ticket.progress.deadline = time.monotonic() + _SECONDS - _STOPPING_SECONDS
        available = dict.fromkeys(status.name for status in service.registry.statuses() if status.available)
        names: Any = request.backends or available
        set_up = partial(Benchmark, step.plan, request.iterations, _TIMED_SECONDS / (len(names) + 1))
        benchmark, size = await ticket.offload("long-kernel", set_up), step.plan.output_bytes
        return [await run_on(ticket, name, size, size * request.iterations, benchmark.result) for name in names]
    except StoppedError:
        raise TooLarge(f"the benchmark would pass its limit of {_SECONDS:g} s; use a smaller shape", "shape") from None
    finally:
        service.is_benchmarking = False


def _plan(request: BenchmarkRequest) -> Step:
    layer: LayerFields = request
    if request.paddings is None and request.fit is None:
        is_frame = request.shape is None and request.axes is None
        layer = request.model_copy(update={"paddings": _FRAME_BORDER if is_frame else 1, "dialect": "numpy"})
    layer.check_complete()
    tensor = describe(
        request.dtype or "uint8", _FRAME if request.shape is None else request.shape, request.quantization
    )
    step = apply_layer(layer, tensor)
    if (size := max(tensor.size, step.output.size)) > _MAX_ELEMENTS:
        raise TooLarge(f"a benchmark of {size} elements is past the limit of {_MAX_ELEMENTS}", "shape")
    return step
