"""A gateway model's line: requests wait in it, go upstream in batches, and get their own rows or faults back."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import Overloaded, PadError, TooLarge, UpstreamFailed
from padserve.formats.arrays import held_bytes
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Outputs
from padserve.gateway.halving import Failure, Halving
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.request import Request
from padserve.gateway.rule import Rule
from padserve.gateway.scheduler import Scheduler
from padserve.gateway.trip import Trip
from padserve.gateway.upstreams.base import RefusalError
from padserve.gateway.upstreams.health import Health
from padserve.service.budget import Share
from padserve.service.buffers import POOLED_FROM, Buffers
from padserve.service.service import Service
from padserve.service.ticket import Ticket, describe_fault

_FIRST_BYTES_PER_ELEMENT = 64
"""A guess at a batch's memory, until one has been measured."""


@dataclass(eq=False, slots=True)
class _Waiting(Request):
    kind: tuple[str, bytes]
    rows: int
    length: int
    agreement: Agreement
    ticket: Ticket
    answer: asyncio.Future[Outputs | PadError]
    came: float

    def settle(self, answer: Outputs | PadError) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class Batcher:
    def __init__(self, service: Service, rule: Rule, health: Health, metrics: GatewayMetrics) -> None:
        self._service, self._health, self._metrics, self._timeout = service, health, metrics, rule.upstream.timeout
        self._scheduler: Scheduler[_Waiting] = Scheduler(
            rule.batch.most_rows, rule.batch.max_wait_ms / 1000, rule.upstream.concurrency, rule.batch.sizes or ()
        )
        self._batch_bytes = service.budget.overdraft / rule.upstream.concurrency
        self._scheduler.max_elements = self._batch_bytes / _FIRST_BYTES_PER_ELEMENT
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._scheduler)

    async def submit(self, ticket: Ticket, agreement: Agreement, request: Request) -> Outputs:
        """The request's rows of the upstream's outputs, which its ticket then holds."""
        plan, call, now = request.plan, request.call, time.perf_counter()
        waiting = _Waiting(
            *(plan, call, request.inputs, request.borders, (plan.kind, call.parameters_text), plan.rows, plan.length),
            *(agreement, ticket, self._loop.create_future(), now),
        )
        if self._scheduler.add(waiting, now):
            self._set_timer()
        try:
            answer = await waiting.answer
        finally:
            self._scheduler.remove(waiting)
            waiting.inputs = {}  # A batch that is still out must not keep them.
        if isinstance(answer, PadError):
            raise answer.fresh()
        return answer

    def expire(self) -> None:
        patience = self._service.settings.queue_timeout + self._timeout + self._scheduler.max_wait
        for waiting in self._scheduler.expire(time.perf_counter() - patience):
            waiting.settle(Overloaded(f"the upstream had no room for this request within {patience:g} s"))

    def shed(self, share: Share) -> None:
        """Refuses the newest requests, while the model holds memory that others wait for."""
        owed = self._service.budget.owed_by(share)
        while owed > 0 and (waiting := self._scheduler.newest):
            self._scheduler.remove(waiting)
            waiting.settle(Overloaded("the server is full of requests that wait for this model's upstream"))
            owed -= waiting.ticket.claim.size

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        due = self._scheduler.due
        self._timer = None if due is None else self._loop.call_later(due - time.perf_counter(), self._dispatch, due)

    def _dispatch(self, due: float) -> None:
        """The loop's timers count whole milliseconds, so this may be called a little before `due`."""
        while requests := self._scheduler.take(max(due, time.perf_counter())):
            task = asyncio.create_task(self._forward(requests))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._set_timer()

    async def _forward(self, requests: list[_Waiting]) -> None:
        """Settles every request, whatever happens."""
        now = time.perf_counter()
        self._metrics.observe("wait_seconds", *[now - request.came for request in requests])
        try:
            await Halving(partial(self._try, self._loop.time() + self._timeout), _Waiting.settle).settle(requests)
        except asyncio.CancelledError:
            for request in requests:
                request.settle(Overloaded("the server is stopping"))
            raise
        self._scheduler.finish(time.perf_counter())
        self._dispatch(0)

    async def _try(self, deadline: float, requests: list[_Waiting]) -> Failure | None:
        """Answers the requests, unless their batch fails."""
        if not (requests := [request for request in requests if not request.answer.done()]):
            return None
        with Ticket(self._service) as ticket:
            ticket.claim.may_overdraw = True
            try:
                await self._send(ticket, deadline, requests)
                return None
            except Exception as caught:
                if isinstance(caught, UpstreamFailed) and not isinstance(caught, RefusalError):
                    self._health.forget()
                error, doubt = describe_fault(caught, ticket.request_id), requests[0].agreement.doubt
                if isinstance(caught, RefusalError) and doubt:
                    error = type(error)(f"{error.message}; {doubt}")
                return Failure(error, is_worth_halving=isinstance(caught, RefusalError | TooLarge))

    async def _send(self, ticket: Ticket, deadline: float, requests: list[_Waiting]) -> None:
        scheduler, rows = self._scheduler, sum([request.rows for request in requests])
        trip = Trip(ticket, requests[0].agreement, requests, scheduler.filled(rows))
        await trip.join()
        elements, content = trip.batch.elements, sum([request.rows * request.plan.content for request in requests])
        self._metrics.observe("batch_rows", rows)
        self._metrics.observe("padding_ratio", 1 - content / elements if elements else 0)
        timing, parts = scheduler.costs.begin(time.perf_counter()), None
        try:
            parts = await trip.ask(self._health.upstream, deadline)
        except TooLarge:
            scheduler.max_elements = min(scheduler.max_elements, elements / 2)
            raise
        finally:
            self._health.has_answered = parts is not None
            scheduler.costs.end(timing, now := time.perf_counter(), None if parts is None else elements)
            self._metrics.observe("upstream_seconds", now - timing.sent)
        await self._deliver(ticket, requests, parts, elements)

    async def _deliver(
        self, ticket: Ticket, requests: list[_Waiting], parts: Sequence[Outputs | PadError], elements: int
    ) -> None:
        """Each gets a copy, so that a client that reads slowly keeps only its own rows alive."""
        answers = []
        for request, part in zip(requests, parts, strict=True):
            if isinstance(part, PadError):
                request.settle(part)
            elif not request.answer.done():
                wanted = request.call.wanted
                views = {name: part[name] for name in wanted if name in part} if wanted else part
                answers.append((request, views, sum(map(held_bytes, views.values()))))
        await ticket.reserve(total := sum([size for _, _, size in answers]), "the upstream's reply")
        ticket.held += total
        self._scheduler.max_elements = self._batch_bytes * max(elements, 1) / max(ticket.held, 1)
        buffers = self._service.buffers
        copies = [{name: _empty_like(view, buffers) for name, view in views.items()} for _, views, _ in answers]

        def copy() -> None:
            for (_, views, _), own in zip(answers, copies, strict=True):
                for name, view in views.items():
                    own[name][...] = view

        await ticket.copy(total, copy)
        for (request, _, size), own in zip(answers, copies, strict=True):
            if not request.answer.done():
                ticket.hand_over(request.ticket, size)
                request.settle(own)


def _empty_like(view: Array, buffers: Buffers) -> Array:
    is_pooled = view.nbytes >= POOLED_FROM and not view.dtype.hasobject
    return np.ndarray(view.shape, view.dtype, buffers.take(view.nbytes) if is_pooled else None)
