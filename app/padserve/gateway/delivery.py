"""Takes a batch of entries to the upstream, and gives each its own rows or its own fault."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from operator import attrgetter

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import Overloaded, TooLarge, UpstreamFailed
from padserve.formats.arrays import held_bytes
from padserve.gateway.batch import Batch, BatchReply
from padserve.gateway.checking import Checker, Witness
from padserve.gateway.cutting import ShapeError
from padserve.gateway.entry import Entry
from padserve.gateway.halving import Failure, Halving
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.proof import span_of
from padserve.gateway.rule import RuleFile
from padserve.gateway.sending import send
from padserve.gateway.upstreams.base import REPLY, RefusalError
from padserve.gateway.upstreams.replicas import Replica
from padserve.gateway.versions import Versions
from padserve.service.buffers import POOLED_FROM
from padserve.service.service import Service
from padserve.service.ticket import Ticket, describe_fault

_FIRST_BYTES_PER_ELEMENT = 64
"""A guess at a batch's memory, until one has been measured."""
_MANY_REPLIES = 32
"""Writing these takes longer than sending the next batch does."""

OnAnswer = Callable[[], None]
"""Says that a batch was answered at the first try, and that another may go. It may be called more than once."""


class Courier:
    def __init__(
        self,
        service: Service,
        file: RuleFile,
        versions: Versions,
        metrics: GatewayMetrics,
        checker: Checker,
        most_batches: int,
        put_back: Callable[[Entry], None],
    ) -> None:
        """`put_back` is for an entry whose answer the proof does not vouch for."""
        self._service, self._versions, self._metrics, self._checker = service, versions, metrics, checker
        self._timeout, self._put_back = file.rule.upstream.timeout, put_back
        self._batch_bytes = service.budget.overdraft / most_batches
        self.memory_elements = self._batch_bytes / _FIRST_BYTES_PER_ELEMENT
        """How many elements a batch may have, by what the last one took."""

    async def deliver(
        self, replica: Replica, entries: list[Entry], on_answer: OnAnswer | None = None, witness: Witness | None = None
    ) -> None:
        """Settles every entry or puts it back, whatever happens."""
        now = time.perf_counter()
        self._metrics.observe("wait_seconds", *sorted([now - entry.came for entry in entries]))
        deadline = asyncio.get_running_loop().time() + self._timeout

        def send_some(some: list[Entry]) -> Awaitable[Failure | None]:
            is_first_try = some is entries
            return self._try(replica, deadline, some, on_answer if is_first_try else None, witness)

        halving = Halving(send_some, Entry.settle)
        try:
            await halving.settle(entries)
        except asyncio.CancelledError:
            for entry in entries:
                entry.settle(Overloaded("the server is stopping"))
            raise
        if halving.splits:
            self._metrics.count("splits", amount=halving.splits)

    async def _try(
        self,
        replica: Replica,
        deadline: float,
        entries: list[Entry],
        on_answer: OnAnswer | None,
        witness: Witness | None,
    ) -> Failure | None:
        """Answers the entries, unless their batch fails."""
        if not (entries := [entry for entry in entries if entry.is_waiting]):
            return None
        with Ticket(self._service) as ticket:
            ticket.claim.may_overdraw = True
            if traced := [entry for entry in entries if entry.traceparent]:
                ticket.traceparent = min(traced, key=attrgetter("came")).traceparent
            for entry in entries:
                entry.batch_id = ticket.request_id
            try:
                batch = Batch(entries[0].agreement, entries)
                if reply := await self._send(ticket, replica, deadline, batch, entries):
                    if on_answer and len(entries) >= _MANY_REPLIES and self._service.budget.is_ample(ticket.held):
                        on_answer()
                        await asyncio.sleep(0)  # The next batch goes first, or the model would idle during the replies.
                    await self._hand_out(ticket, batch, entries, reply, witness)
                    if on_answer:
                        on_answer()
                return None
            except Exception as caught:
                return self._failure(caught, ticket, replica, entries)

    def _failure(self, caught: Exception, ticket: Ticket, replica: Replica, entries: list[Entry]) -> Failure:
        error, warning = describe_fault(caught, ticket.request_id), entries[0].agreement.input_warning
        if isinstance(error, UpstreamFailed) and not isinstance(error, RefusalError):
            self._versions.forget()
            if not isinstance(error, ShapeError):  # It may have been restarted between two checks.
                self._checker.forget(replica)
        if isinstance(error, RefusalError):
            # The upstream's words about a batch may quote any of its requests.
            message = error.message if len(entries) == 1 else "the upstream's model fails on every request"
            error = type(error)(f"{message}; {warning}" if warning else message)
        return Failure(error, is_worth_halving=isinstance(error, RefusalError | TooLarge))

    async def _send(
        self, ticket: Ticket, replica: Replica, deadline: float, batch: Batch, entries: list[Entry]
    ) -> BatchReply | None:
        """None if the proof does not vouch for the reply. The entries are then back in the queue."""
        is_alone = len(entries) == 1 and entries[0].untrimmed is None
        span = span_of([entry.span for entry in entries])
        self._metrics.observe("batch_rows", batch.client_rows)
        self._metrics.observe("padding_ratio", 1 - batch.content / batch.elements if batch.elements else 0)
        start, reply = time.perf_counter(), None
        try:
            reply = await send(ticket, replica, batch, deadline)
        except TooLarge:
            self.memory_elements = min(self.memory_elements, batch.elements / 2)
            raise
        except ShapeError as error:
            if is_alone or not self._checker.note_misfit(replica, entries[0].kind, span, error):
                raise
        finally:
            self._versions.has_answered = reply is not None
            self._metrics.observe("upstream_seconds", time.perf_counter() - start)

        if reply and is_alone:
            self._checker.note_version(entries[0], reply.about)
        elif reply and self._checker.vouches_for(entries, span, reply.about):
            if entries[0].is_waiting and 0 not in reply.faults:
                self._checker.consider_audit(entries[0], span, batch, reply.answer(0))
        else:
            for entry in entries:
                if entry.is_waiting:
                    self._put_back(entry)
            return None
        return reply

    async def _hand_out(
        self, ticket: Ticket, batch: Batch, entries: list[Entry], reply: BatchReply, witness: Witness | None
    ) -> None:
        """An answer that is not written at once is a copy, so that a slow client keeps only its own rows alive."""
        for place, fault in reply.faults.items():
            entries[place].settle(fault)
        if not witness:
            for entry_class in {type(entry) for entry in entries}:
                entry_class.answer_at_once(entries, reply)
        kept = [(entry, reply.answer(place)) for place, entry in enumerate(entries) if entry.is_waiting]
        for entry, answer in kept:
            if entry.call.wanted:
                for name in answer.outputs.keys() - batch.agreement.rule.upstream_outputs(entry.call.wanted):
                    del answer.outputs[name]
        sizes = [sum(map(held_bytes, answer.outputs.values())) for _, answer in kept]
        await ticket.reserve(sum(sizes), REPLY)
        ticket.held += sum(sizes)
        self.memory_elements = self._batch_bytes * max(batch.elements, 1) / max(ticket.held, 1)
        await self._copy(ticket, [answer.outputs for _, answer in kept], sum(sizes))
        for (entry, answer), size in zip(kept, sizes, strict=True):
            if entry.is_waiting:
                ticket.charge(-size)
                entry.open_ticket().charge(size)
                if witness:
                    witness(entry, answer)
                entry.settle(answer)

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
