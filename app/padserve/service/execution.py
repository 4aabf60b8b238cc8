"""Runs a request's job: the one path from a decoded request to its reply."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from padserve.backends.base import Backend
from padserve.backends.names import BackendName
from padserve.core.memory import Memory
from padserve.formats.payloads import BytesPayload
from padserve.service.buffers import POOLED_FROM
from padserve.service.jobs import Decoded, Encoder, Job
from padserve.service.pool import Lane
from padserve.service.request_cache import Context
from padserve.service.ticket import ENCODED_BYTES_PER_DECODED, Ticket

_T = TypeVar("_T")
_Decode = Callable[[], Awaitable[Decoded[_T]]]
_INLINE_BYTES = 2 << 20
"""Up to here a pad takes about as long as the hop to a thread and back."""
_SHORT_KERNEL_BYTES = 64 << 20


def answer(ticket: Ticket, context: Context, decode: _Decode[_T], skipped: int = 0) -> Awaitable[_T]:
    """Run the request in the ticket's body. `decode` is called unless it is a repeat.

    The context stands for the body's first `skipped` bytes.
    """
    if known := ticket.service.requests.recall(context, ticket.body[skipped:] if skipped else ticket.body):
        return _perform(ticket, known[0], known[1], known[2:], 0)
    return _answer_anew(ticket, context, decode, skipped)


async def _answer_anew(ticket: Ticket, context: Context, decode: _Decode[_T], skipped: int) -> _T:
    job, encoder, payloads = decoded = await decode()
    if len(payloads) > 1 or type(payload := payloads[0]) is not BytesPayload:
        return await _load_and_perform(ticket, decoded)
    body = ticket.body[skipped:] if skipped else ticket.body
    ticket.service.requests.offer(context, body, payload.offset - skipped, len(payload.view), job, encoder)
    return await _perform(ticket, job, encoder, [payload.view], 0)


async def _load_and_perform(ticket: Ticket, decoded: Decoded[_T]) -> _T:
    job, encoder, payloads = decoded

    def load() -> list[Memory]:
        return [payload.load(tensor) for payload, tensor in zip(payloads, job.inputs, strict=True)]

    if all(payload.is_in_place for payload in payloads):
        return await _perform(ticket, job, encoder, load(), sum([payload.held_bytes for payload in payloads]))
    held, loaded = len(ticket.body), sum(tensor.nbytes for tensor in job.inputs)
    await ticket.reserve(held + loaded + job.memory_bytes + encoder.encoding_bytes, held + loaded)
    ticket.service.buffers.make_room(loaded)
    return await _perform(ticket, job, encoder, await ticket.decode(load), loaded)


class _AsTheyLie:
    encoding_bytes = 0

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> Sequence[memoryview]:
        return outputs


def run_job(ticket: Ticket, job: Job, sources: Sequence[Memory], held_bytes: int) -> Awaitable[Sequence[memoryview]]:
    """For a job that is one step of a request. `held_bytes` is what earlier steps keep, apart from the body."""
    return _perform(ticket, job, _AsTheyLie(), sources, held_bytes)


async def run_on(ticket: Ticket, name: BackendName, nbytes: int, moved_bytes: int, work: Callable[[Backend], _T]) -> _T:
    """Call `work` with the registry's backend for an output of `nbytes`, in the lane that suits it."""
    registry = ticket.service.registry
    backend = registry.host_choice(name, nbytes)
    lane: Lane = "device"
    if backend is not None:
        lane = "short-kernel" if moved_bytes * backend.slowness <= _SHORT_KERNEL_BYTES else "long-kernel"
    return await ticket.offload(lane, lambda: registry.run(name, nbytes, work))


async def _perform(ticket: Ticket, job: Job, encoder: Encoder[_T], sources: Sequence[Memory], loaded_bytes: int) -> _T:
    service, held = ticket.service, len(ticket.body) + loaded_bytes
    if not ticket.claim.try_resize(needed := held + job.memory_bytes + encoder.encoding_bytes):
        await ticket.reserve(needed, held)
    outputs = list(map(service.buffers.take, job.output_sizes))
    if (unpooled := job.scratch_bytes + encoder.encoding_bytes) >= POOLED_FROM:
        service.buffers.make_room(unpooled)

    start, registry = time.perf_counter(), service.registry
    decode = start - ticket.queued - ticket.received_at
    if job.moved_bytes <= _INLINE_BYTES and registry.host_choice(job.backend, job.moved_bytes) is registry.cpu:
        backend, kernel = _timed(job, sources, outputs, registry.cpu)
    else:
        work = partial(_timed, job, sources, outputs)
        backend, kernel = await run_on(ticket, job.backend, job.output_sizes[0] // len(sources), job.moved_bytes, work)
        ticket.queued += time.perf_counter() - start - kernel
    ticket.stage_seconds = stages = decode, ticket.queued, kernel
    service.metrics.count_pad(backend.name, stages)
    if not encoder.encoding_bytes:
        return encoder.encode(backend.name, backend.device, outputs)
    return await ticket.compute(
        encoder.encoding_bytes // ENCODED_BYTES_PER_DECODED,
        partial(encoder.encode, backend.name, backend.device, outputs),
    )


def _timed(job: Job, sources: Sequence[Memory], outputs: Sequence[memoryview], on: Backend) -> tuple[Backend, float]:
    start = time.perf_counter()
    job.run(on, sources, outputs)
    return on, time.perf_counter() - start
