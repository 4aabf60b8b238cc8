"""One batch's trip: join the requests, ask the upstream, check its reply, and cut that apart."""

import asyncio
from collections.abc import Sequence

from padserve.backends.base import Backend
from padserve.core.dtypes import Array
from padserve.core.memory import Memory
from padserve.errors import TooLarge, UpstreamFailed, UpstreamTimeout
from padserve.formats.open_inference import InferCall
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Batch, Outputs
from padserve.gateway.request import Request
from padserve.gateway.upstreams.base import Upstream
from padserve.service.execution import run_job
from padserve.service.jobs import Job
from padserve.service.ticket import Ticket


class _JoinJob(Job):
    def __init__(self, batch: Batch) -> None:
        self._batch, self.backend, self.item_count = batch, "auto", batch.rows
        self.output_sizes = list(batch.input_bytes.values())
        self.moved_bytes = sum(self.output_sizes)
        self.joined: dict[str, Array] = {}

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        self.joined = self._batch.join(backend, outputs)


class Trip:
    """Its memory counts under a ticket of its own."""

    def __init__(self, ticket: Ticket, agreement: Agreement, requests: Sequence[Request], rows: int) -> None:
        self._ticket, self._agreement, rule = ticket, agreement, agreement.rule
        self.batch = Batch(rule, requests, rows)
        first, calls = requests[0].call, {request.call for request in requests}
        wanted: dict[str, bool] = {}
        if all(call.wanted for call in calls):
            wanted = {name: True for call in calls for name in rule.upstream_outputs(call.wanted)}
        self._call = InferCall(dict(sorted(wanted.items())), first.parameters, first.input_parameters)
        self._inputs: dict[str, Array] = {}

    async def join(self) -> None:
        limit = self._ticket.service.settings.max_output_bytes
        for name, nbytes in self.batch.input_bytes.items():
            if nbytes > limit:
                raise TooLarge(f"the batch of {name} would be {nbytes} bytes, past the limit of {limit}")
        await run_job(self._ticket, job := _JoinJob(self.batch), [])
        self._inputs = job.joined
        self.batch.forget_requests()

    async def ask(self, upstream: Upstream, deadline: float) -> list[Outputs | UpstreamFailed]:
        """For each request, views of its own rows of the reply. `deadline` is on the event loop's clock."""
        try:
            async with asyncio.timeout_at(deadline):
                outputs = await upstream.infer(self._ticket, self._call, self._inputs)
        except TimeoutError:
            seconds = self._agreement.rule.upstream.timeout
            raise UpstreamTimeout(f"the upstream did not reply within {seconds:g} s") from None
        finally:
            self._inputs = {}
        self._agreement.check_reply(outputs, self._call.wanted)
        return self.batch.cut(outputs)
