"""A validated request without its data, and how one is carried out. Every tensor route ends here."""

import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Protocol

from padserve.backends.base import Backend, Kernel, Memory
from padserve.backends.host import BackendName
from padserve.core.batch import Batch
from padserve.core.descriptor import Descriptor
from padserve.core.pipeline import Pipeline
from padserve.core.plan import scratch_bytes
from padserve.formats.payloads import Payload
from padserve.server.buffers import POOLED_FROM
from padserve.server.exchange import LIGHT_BYTES, Exchange, Reply
from padserve.server.service import Service

_LONGEST_KEY = 2048


class Renderer(Protocol):
    """Makes a route's reply of the outputs."""

    encoding_bytes: int
    """The memory that this takes. 0 where the outputs are sent as they lie."""

    def render(self, backend: Backend, outputs: Sequence[memoryview]) -> Reply: ...


class Order(ABC):
    def __init__(
        self,
        inputs: Sequence[Descriptor],
        outputs: Sequence[Descriptor],
        scratch: int,
        backend: BackendName,
        renderer: Renderer,
    ) -> None:
        self.inputs, self.backend, self.renderer = inputs, backend, renderer
        self.output_sizes = [output.nbytes for output in outputs]
        self.work_bytes = sum(self.output_sizes) + scratch
        self.unpooled_bytes = scratch + renderer.encoding_bytes
        self.claim_bytes = self.work_bytes + renderer.encoding_bytes

    @abstractmethod
    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None: ...


def check_pipeline(service: Service, pipeline: Pipeline) -> None:
    for index, step in enumerate(pipeline.steps):
        service.check_output(step.output, f"the output of layer {index}" if len(pipeline.steps) > 1 else "the output")


class PadOrder(Order):
    def __init__(self, pipeline: Pipeline, backend: BackendName, renderer: Renderer) -> None:
        super().__init__([pipeline.input], [pipeline.output], scratch_bytes(pipeline.plans), backend, renderer)
        self._plans = pipeline.plans
        self._cpu_kernel: Kernel | None = None

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        if backend.name != "cpu":  # a device may be replaced, and keeps its own builds
            return backend.prepare(self._plans)(sources[0], outputs[0])
        if self._cpu_kernel is None:
            self._cpu_kernel = backend.prepare(self._plans)
        return self._cpu_kernel(sources[0], outputs[0])


class CollateOrder(Order):
    def __init__(self, inputs: Sequence[Descriptor], batch: Batch, backend: BackendName, renderer: Renderer) -> None:
        ones = 0 if batch.mask is None else batch.mask.output.nbytes // len(inputs)
        super().__init__(inputs, batch.outputs, ones, backend, renderer)
        self._batch = batch

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        backend.run_batch(self._batch.tensor.plan, sources, outputs[0])
        if self._batch.mask is not None:
            backend.run_batch(self._batch.mask.plan, self._batch.mask_items(), outputs[1])


def recall(exchange: Exchange, context: Hashable) -> tuple[Order, memoryview] | None:
    """The order and the data of a body that, apart from its data, has been validated in this context before."""
    body, service = exchange.body, exchange.service
    span = service.data_spans.get((context, len(body)))
    if span is None:
        return None
    start, end = span
    order = service.orders.get((context, len(body), body[:start].tobytes(), body[end:].tobytes()))
    return order and (order, body[start:end])


def remember(exchange: Exchange, context: tuple[Any, ...], order: Order, start: int, size: int) -> None:
    """`context` is all outside the body that the order depends on. The data is `size` bytes from `start`."""
    body, service, end = exchange.body, exchange.service, start + size
    if len(body) - size + sum([len(part) for part in context if type(part) is bytes]) > _LONGEST_KEY:
        return
    key = (context, len(body), body[:start].tobytes(), body[end:].tobytes())
    if hash(key) in service.seen_once:
        service.data_spans.remember(key[:2], (start, end))
        service.orders.remember(key, order)
    else:  # so that requests which never repeat do not push out those that do
        service.seen_once.remember(hash(key), None)


async def load_and_perform(exchange: Exchange, order: Order, payloads: Sequence[Payload]) -> Reply:
    def load() -> list[Memory]:
        return [payload.load(tensor) for payload, tensor in zip(payloads, order.inputs, strict=True)]

    if all(payload.is_in_place for payload in payloads):
        return await perform(exchange, order, load())
    held, loaded = len(exchange.body), sum(tensor.nbytes for tensor in order.inputs)
    await exchange.reserve(held + loaded + order.claim_bytes, held + loaded)
    exchange.service.buffers.make_room(loaded)
    return await perform(exchange, order, await exchange.decode(load), loaded)


async def perform(exchange: Exchange, order: Order, sources: Sequence[Memory], loaded_bytes: int = 0) -> Reply:
    service, held = exchange.service, len(exchange.body) + loaded_bytes
    pool, renderer = service.pool, order.renderer
    if not exchange.claim.try_resize(held + order.claim_bytes):
        await exchange.reserve(held + order.claim_bytes, held)
    outputs = list(map(service.buffers.take, order.output_sizes))
    if order.unpooled_bytes >= POOLED_FROM:
        service.buffers.make_room(order.unpooled_bytes)

    start = time.perf_counter()
    decode = start - exchange.queued - exchange.decode_start
    backend: Backend = pool.cpu
    if pool.runs_inline(order.backend, order.work_bytes):
        order.run(backend, sources, outputs)
        kernel = time.perf_counter() - start
    else:

        def work(backend: Backend) -> tuple[Backend, float]:
            begun = time.perf_counter()
            order.run(backend, sources, outputs)
            return backend, time.perf_counter() - begun

        backend, kernel = await pool.run(order.backend, order.work_bytes // len(sources), work)
        exchange.queued += time.perf_counter() - start - kernel

    if renderer.encoding_bytes <= 4 * LIGHT_BYTES:
        reply = renderer.render(backend, outputs)
    else:
        reply = await pool.offload(lambda: renderer.render(backend, outputs))
    service.metrics.count_pad(backend.name, (decode, exchange.queued, kernel))
    timing = b"decode;dur=%.3f, queue;dur=%.3f, kernel;dur=%.3f" % (1e3 * decode, 1e3 * exchange.queued, 1e3 * kernel)
    reply.headers.append((b"server-timing", timing))
    return reply
