"""Runs a request's job: the one path from a decoded request to its reply."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from padserve.backends.base import Backend
from padserve.backends.names import BackendName
from padserve.core.descriptor import Descriptor
from padserve.core.memory import Memory
from padserve.formats.payloads import BytesPayload, Payload
from padserve.service.buffers import POOLED_FROM
from padserve.service.jobs import Decoded, Encoder, Job
from padserve.service.pool import Lane
from padserve.service.ticket import Ticket

_T = TypeVar("_T")
_INLINE_BYTES = 2 << 20
"""Up to here a pad takes about as long as the hop to a thread and back."""
_SHORT_KERNEL_BYTES = 64 << 20


async def answer(
    ticket: Ticket, context: tuple[bytes, ...], data: memoryview, decode: Callable[[], Awaitable[Decoded[_T]]]
) -> _T:
    """Run the request in the ticket's body, and encode its reply. `decode` is called unless the request is a repeat.

    `data` is the part of the body that may be a tensor's bytes. `context` is all else that decides what the request
    means: the route, the query, some headers and the rest of the body.
    """
    sources: Sequence[Memory]
    encoder: Encoder[_T]
    known = ticket.service.known  # Should the models be loaded again meanwhile, this job goes to the old cache.
    key = context, len(data)
    if repeat := known.get(key):
        (job, encoder), sources = repeat, [data]
    else:
        job, encoder, payloads = await decode()
        if len(payloads) == 1 and type(payloads[0]) is BytesPayload and len(payloads[0].view) == len(data):
            sources = [data]
            if known.sightings.is_repeat(key):  # Requests that never repeat must not push out those that do.
                known.remember(key, (job, encoder), job.table_bytes + sum(map(len, context)))
        else:
            sources = await _load(ticket, payloads, job.inputs)
    outputs = await run_job(ticket, job, sources, encoder.encoding_bytes)
    assert ticket.backend is not None
    if not encoder.encoding_bytes:
        return encoder.encode(ticket.backend.name, ticket.backend.device, outputs)
    write = partial(encoder.encode, ticket.backend.name, ticket.backend.device, outputs)
    return await ticket.encode(encoder.encoding_bytes, write)


async def _load(ticket: Ticket, payloads: Sequence[Payload], tensors: Sequence[Descriptor]) -> list[Memory]:
    def load() -> list[Memory]:
        return [payload.load(tensor) for payload, tensor in zip(payloads, tensors, strict=True)]

    if all(payload.is_in_place for payload in payloads):
        return load()
    await ticket.hold(sum(tensor.nbytes for tensor in tensors))
    return await ticket.decode(load)


async def run_job(ticket: Ticket, job: Job, sources: Sequence[Memory], later_bytes: int = 0) -> list[memoryview]:
    """The outputs, which the ticket then holds. Room is reserved at once for the `later_bytes` of the next step."""
    service, output_bytes = ticket.service, sum(job.output_sizes)
    needed = output_bytes + job.scratch_bytes + (output_bytes if ticket.copies_reply else later_bytes)
    if not ticket.try_reserve_just(needed):
        await ticket.reserve(needed)
    outputs = list(map(service.buffers.take, job.output_sizes))
    ticket.held += output_bytes
    if job.scratch_bytes >= POOLED_FROM:
        service.buffers.make_room(job.scratch_bytes)

    start, registry = time.perf_counter(), service.registry
    decode_seconds = start - ticket.queued - ticket.received_at
    if job.moved_bytes <= _INLINE_BYTES and registry.host_choice(job.backend, job.moved_bytes) is registry.cpu:
        backend, kernel_seconds = _timed(job, sources, outputs, registry.cpu)
    else:
        item_bytes = job.output_sizes[0] // job.item_count
        work = partial(_timed, job, sources, outputs)
        backend, kernel_seconds = await run_on(ticket, job.backend, item_bytes, job.moved_bytes, work)
        ticket.queued += time.perf_counter() - start - kernel_seconds
    ticket.backend, ticket.stage_seconds = backend, (decode_seconds, ticket.queued, kernel_seconds)
    service.metrics.count_pad(backend.name, ticket.stage_seconds)
    return outputs


async def run_on(ticket: Ticket, name: BackendName, nbytes: int, moved_bytes: int, work: Callable[[Backend], _T]) -> _T:
    """Call `work` with the registry's backend for an output of `nbytes`, in the lane that suits it."""
    registry = ticket.service.registry
    backend = registry.host_choice(name, nbytes)
    lane: Lane = "device"
    if backend is not None:
        lane = "short-kernel" if moved_bytes * backend.slowness <= _SHORT_KERNEL_BYTES else "long-kernel"
    return await ticket.offload(lane, lambda: registry.run(name, nbytes, work))


def _timed(job: Job, sources: Sequence[Memory], outputs: Sequence[memoryview], on: Backend) -> tuple[Backend, float]:
    start = time.perf_counter()
    job.run(on, sources, outputs)
    return on, time.perf_counter() - start
