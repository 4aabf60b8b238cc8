"""One batch's trip: join the requests, ask the upstream, check its reply, and cut that apart."""

import asyncio
from collections.abc import Sequence

from padserve.backends.base import Backend
from padserve.core.dtypes import Array
from padserve.core.memory import Memory
from padserve.errors import TooLarge, UpstreamFailed, UpstreamTimeout
from padserve.formats.open_inference import InferCall
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Answer, Batch, LeastLengths
from padserve.gateway.request import Request
from padserve.gateway.upstreams.replicas import Replica
from padserve.service.execution import run_job
from padserve.service.jobs import Job
from padserve.service.ticket import Ticket


class _JoinJob(Job):
    def __init__(self, batch: Batch, sizes: list[int]) -> None:
        self._batch, self.backend, self.item_count = batch, "auto", batch.rows
        self.output_sizes, self.moved_bytes = sizes, sum(sizes)
        self.joined: dict[str, Array] = {}

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        self.joined = self._batch.join(backend, outputs)


class Trip:
    """The batch and its reply count under `ticket`."""

    def __init__(
        self, ticket: Ticket, agreement: Agreement, requests: Sequence[Request], least: LeastLengths | None = None
    ) -> None:
        self._ticket, self._agreement = ticket, agreement
        rows = sum([request.plan.rows for request in requests])
        self.batch = Batch(agreement.file, requests, agreement.limits.filled(rows), least)
        first, wanted = requests[0].call, list[str]()
        if all([request.call.wanted for request in requests]):  # noqa: C419
            names = {name for request in requests for name in request.call.wanted}
            wanted = sorted(agreement.rule.upstream_outputs(names))
        self._call = InferCall(dict.fromkeys(wanted, True), first.parameters, first.input_parameters)

    async def make(self, replica: Replica, deadline: float | None = None) -> list[Answer | UpstreamFailed]:
        """For each request, views of its own rows of the reply. `deadline` is on the event loop's clock."""
        agreement, seconds = self._agreement, self._agreement.rule.upstream.timeout
        try:
            async with asyncio.timeout_at(deadline) if deadline else asyncio.timeout(seconds):
                reply = await replica.infer(self._ticket, agreement.version, self._call, await self._join())
        except TimeoutError:
            raise UpstreamTimeout(f"the upstream did not reply within {seconds:g} s") from None
        return self.batch.cut(agreement.checked(reply, self._call.wanted))

    async def _join(self) -> dict[str, Array]:
        limit, sizes = self._ticket.service.settings.max_output_bytes, self.batch.input_bytes
        for name, nbytes in sizes.items():
            if nbytes > limit:
                raise TooLarge(f"the batch of {name} would be {nbytes} bytes, past the limit of {limit}")
        await run_job(self._ticket, job := _JoinJob(self.batch, list(sizes.values())), [])
        self.batch.forget_requests()
        return job.joined


def answered(answer: Answer | UpstreamFailed) -> Answer:
    if isinstance(answer, UpstreamFailed):
        raise answer.fresh()
    return answer
