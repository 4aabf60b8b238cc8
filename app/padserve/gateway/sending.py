"""One batch's way to the upstream and back."""

import asyncio
from collections.abc import Sequence

from padserve.backends.base import Backend
from padserve.core.dtypes import Array
from padserve.core.memory import Memory
from padserve.errors import TooLarge, UpstreamTimeout
from padserve.gateway.batch import Batch, BatchReply
from padserve.gateway.upstreams.replicas import Replica
from padserve.service.execution import run_job
from padserve.service.jobs import Job
from padserve.service.ticket import Ticket


async def send(ticket: Ticket, replica: Replica, batch: Batch, deadline: float | None = None) -> BatchReply:
    """The ticket then holds the batch and the reply.

    `deadline` is on the event loop's clock. By default it is the file's `timeout` from now.
    """
    agreement, seconds = batch.agreement, batch.agreement.rule.upstream.timeout
    batch.call.batch_id = ticket.request_id.decode()
    try:
        async with asyncio.timeout_at(deadline) if deadline else asyncio.timeout(seconds):
            reply = await replica.infer(ticket, agreement.version, batch.call, await _join(ticket, batch))
    except TimeoutError:
        raise UpstreamTimeout(f"the upstream did not reply within {seconds:g} s") from None
    return batch.cut(agreement.checked(reply, batch.call))


class _JoinJob(Job):
    def __init__(self, batch: Batch, sizes: list[int]) -> None:
        self._batch, self.backend, self.item_count = batch, "auto", batch.rows
        self.output_sizes, self.moved_bytes = sizes, sum(sizes)
        self.joined: dict[str, Array] = {}

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        self.joined = self._batch.join(backend, outputs)


async def _join(ticket: Ticket, batch: Batch) -> dict[str, Array]:
    limit, sizes = ticket.service.settings.max_output_bytes, batch.input_bytes
    for name, nbytes in sizes.items():
        if nbytes > limit:
            raise TooLarge(f"the batch of {name} would be {nbytes} bytes, past the limit of {limit}")
    await run_job(ticket, job := _JoinJob(batch, list(sizes.values())), [])
    batch.forget_requests()
    return job.joined
