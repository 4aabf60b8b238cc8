"""Takes a batch of waiting requests upstream, and gives each its own rows or its own fault."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import Overloaded, PadError, TooLarge, UpstreamFailed
from padserve.formats.arrays import held_bytes
from padserve.gateway.agreement import Agreement
from padserve.gateway.audit import Audit
from padserve.gateway.batch import Answer
from padserve.gateway.halving import Failure, Halving
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.request import Request
from padserve.gateway.rule import RuleFile
from padserve.gateway.trip import Trip
from padserve.gateway.upstreams.base import REPLY, RefusalError
from padserve.gateway.upstreams.replicas import Replica
from padserve.gateway.versions import Versions
from padserve.service.buffers import POOLED_FROM
from padserve.service.service import Service
from padserve.service.ticket import Ticket, describe_fault

_FIRST_BYTES_PER_ELEMENT = 64
"""A guess at a batch's memory, until one has been measured."""


class Waiting:
    """A request as the scheduler sees it, and where its answer goes."""

    __slots__ = ("agreement", "answer", "came", "extents", "kind", "length", "priority", "request", "rows", "ticket")

    def __init__(
        self,
        request: Request,
        agreement: Agreement,
        ticket: Ticket,
        answer: asyncio.Future[Answer | PadError],
        came: float,
    ) -> None:
        self.request, self.agreement, self.ticket, self.answer, self.came = request, agreement, ticket, answer, came
        plan, call = request.plan, request.call
        self.rows, self.length, self.extents, self.priority = plan.rows, plan.length, plan.extents, call.priority
        # A step of a sequence changes the model's state, so it goes alone: no halving or audit then repeats it.
        self.kind = answer if call.is_in_sequence else (plan.kind, call.parameters_text, agreement.version)

    def settle(self, answer: Answer | PadError) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class Forwarder:
    def __init__(
        self, service: Service, file: RuleFile, versions: Versions, metrics: GatewayMetrics, lanes: int
    ) -> None:
        """`lanes` is how many batches may be under way at once."""
        self._service, self._versions, self._metrics = service, versions, metrics
        self._timeout, self._batch_bytes = file.rule.upstream.timeout, service.budget.overdraft / lanes
        self.audit = Audit(service, file, metrics)
        self.memory_elements = self._batch_bytes / _FIRST_BYTES_PER_ELEMENT
        """How many elements a batch may have, by what the last one took."""

    async def forward(self, replica: Replica, batch: list[Waiting]) -> bool:
        """Settles every request, whatever happens. Returns whether the batch was answered at the first try."""
        now = time.perf_counter()
        self._metrics.observe("wait_seconds", *[now - waiting.came for waiting in batch])
        deadline = asyncio.get_running_loop().time() + self._timeout
        halving = Halving(partial(self._try, replica, deadline), Waiting.settle)
        try:
            await halving.settle(batch)
        except asyncio.CancelledError:
            for waiting in batch:
                waiting.settle(Overloaded("the server is stopping"))
            raise
        if halving.splits:
            self._metrics.count("splits", amount=halving.splits)
        return halving.has_worked and not halving.splits

    async def _try(self, replica: Replica, deadline: float, batch: list[Waiting]) -> Failure | None:
        """Answers the requests, unless their batch fails."""
        if not (batch := [waiting for waiting in batch if not waiting.answer.done()]):
            return None
        with Ticket(self._service) as ticket:
            ticket.claim.may_overdraw = True
            if traced := [waiting for waiting in batch if waiting.ticket.traceparent]:
                ticket.traceparent = min(traced, key=lambda waiting: waiting.came).ticket.traceparent
            try:
                await self._send(ticket, replica, deadline, batch)
                return None
            except Exception as caught:
                if isinstance(caught, UpstreamFailed) and not isinstance(caught, RefusalError):
                    self._versions.forget()
                error, doubt = describe_fault(caught, ticket.request_id), batch[0].agreement.doubt
                if isinstance(caught, RefusalError) and doubt:
                    error = type(error)(f"{error.message}; {doubt}")
                return Failure(error, is_worth_halving=isinstance(caught, RefusalError | TooLarge))

    async def _send(self, ticket: Ticket, replica: Replica, deadline: float, batch: list[Waiting]) -> None:
        trip = Trip(ticket, batch[0].agreement, [waiting.request for waiting in batch])
        elements, content = trip.batch.elements, sum([each.rows * each.request.plan.content for each in batch])
        self._metrics.observe("batch_rows", sum([waiting.rows for waiting in batch]))
        self._metrics.observe("padding_ratio", 1 - content / elements if elements else 0)
        start, answers = time.perf_counter(), None
        try:
            answers = await trip.make(replica, deadline)
        except TooLarge:
            self.memory_elements = min(self.memory_elements, elements / 2)
            raise
        finally:
            self._versions.has_answered = answers is not None
            self._metrics.observe("upstream_seconds", time.perf_counter() - start)
        delivered = await self._deliver(ticket, batch, answers, elements)
        if delivered:
            shortest, answer = delivered[0]
            if shortest.length * trip.batch.rows < elements and self.audit.is_due():
                self.audit.begin(replica, shortest.agreement, shortest.request, answer, shortest.ticket.held)

    async def _deliver(
        self, ticket: Ticket, batch: list[Waiting], answers: Sequence[Answer | PadError], elements: int
    ) -> list[tuple[Waiting, Answer]]:
        """Each gets a copy, so that a client that reads slowly keeps only its own rows alive."""
        pairs, sizes = [], []
        for waiting, answer in zip(batch, answers, strict=True):
            if isinstance(answer, PadError):
                waiting.settle(answer)
            elif not waiting.answer.done():
                if wanted := waiting.request.call.wanted:
                    for name in answer.outputs.keys() - wanted.keys():
                        del answer.outputs[name]
                pairs.append((waiting, answer))
                sizes.append(sum(map(held_bytes, answer.outputs.values())))
        await ticket.reserve(total := sum(sizes), REPLY)
        ticket.held += total
        self.memory_elements = self._batch_bytes * max(elements, 1) / max(ticket.held, 1)
        await self._copy(ticket, [answer.outputs for _, answer in pairs], total)
        delivered = []
        for (waiting, answer), size in zip(pairs, sizes, strict=True):
            if not waiting.answer.done():
                ticket.hand_over(waiting.ticket, size)
                waiting.answer.set_result(answer)
                delivered.append((waiting, answer))
        return delivered

    async def _copy(self, ticket: Ticket, all_outputs: list[dict[str, Array]], nbytes: int) -> None:
        """Puts a copy in the place of each view. Large ones are made in buffers of the pool, off the event loop."""
        large = []
        for outputs in all_outputs:
            for name, view in outputs.items():
                if view.nbytes < POOLED_FROM or view.dtype.hasobject:
                    outputs[name] = view.copy()
                else:
                    outputs[name] = np.ndarray(view.shape, view.dtype, self._service.buffers.take(view.nbytes))
                    large.append((outputs[name], view))
        if large:
            await ticket.copy(nbytes, partial(_copy_all, large))


def _copy_all(pairs: list[tuple[Array, Array]]) -> None:
    for target, view in pairs:
        target[...] = view
