"""One batch's trip: join the rows, ask the upstream, and give each request its own part, or its own fault."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, Overloaded, PadError, TooLarge, UpstreamFailed, UpstreamTimeout
from padserve.formats.arrays import held_bytes
from padserve.gateway.joining import Joint, concatenate
from padserve.gateway.members import Member
from padserve.gateway.scheduler import Scheduler
from padserve.gateway.upstream import Question, RefusalError, Upstream
from padserve.gateway.watch import Watch
from padserve.models.gateway import GatewayModel
from padserve.service.budget import Claim
from padserve.service.buffers import POOLED_FROM
from padserve.service.execution import run_job
from padserve.service.jobs import StackJob
from padserve.service.service import Service
from padserve.service.ticket import Ticket, describe_fault

_T = TypeVar("_T")
_Part = dict[str, Array]
_COPIED_BYTES_PER_DECODED = 64
"""Copying is about this many times as quick as decoding."""
_FIRST_BYTES_PER_ELEMENT = 64


class Seat:
    """A request in the scheduler's line, and where its answer goes."""

    __slots__ = ("answer", "came", "claim", "kind", "length", "member", "rows")

    def __init__(self, member: Member, claim: Claim, answer: asyncio.Future[_Part], came: float) -> None:
        self.member, self.claim, self.answer, self.came = member, claim, answer, came
        self.kind, self.rows, self.length = member.kind, member.form.rows, member.form.length

    def refuse(self, error: PadError) -> None:
        if not self.answer.done():
            self.answer.set_exception(error.fresh())


class _Room:
    """A batch's memory and workers, under a ticket of its own."""

    def __init__(self, service: Service) -> None:
        self.ticket = Ticket(service)
        self.ticket.claim.may_overdraw = True

    async def claim_more(self, nbytes: int) -> None:
        claim = self.ticket.claim
        if claim.size + nbytes > self.ticket.service.budget.limit or not claim.try_resize(claim.size + nbytes):
            await self.ticket.reserve(claim.size + nbytes, claim.size)

    def buffer(self, nbytes: int) -> memoryview:
        return self.ticket.service.buffers.take(nbytes)

    async def compute(self, nbytes: int, work: Callable[[], _T]) -> _T:
        self.ticket.service.buffers.make_room(nbytes)
        return await self.ticket.compute(nbytes, work)


class Forwarder:
    def __init__(
        self, service: Service, model: GatewayModel, upstream: Upstream, watch: Watch, scheduler: Scheduler[Seat]
    ) -> None:
        self._service, self._definition = service, model.definition
        self._upstream, self._watch, self._scheduler = upstream, watch, scheduler
        self.metrics = service.metrics.gateways[model.name]
        self._batch_bytes = service.budget.overdraft / scheduler.concurrency
        scheduler.max_elements = self._batch_bytes / _FIRST_BYTES_PER_ELEMENT

    async def forward(self, seats: list[Seat]) -> None:
        """Settles every seat, whatever happens."""
        now = time.perf_counter()
        for seat in seats:
            self.metrics.observe("wait_seconds", now - seat.came)
        try:
            await self._send_or_halve(seats)
        finally:
            for seat in seats:
                if not seat.answer.done():
                    seat.refuse(Overloaded("the server is stopping"))

    async def _send_or_halve(self, seats: list[Seat]) -> None:
        if not (seats := [seat for seat in seats if not seat.answer.done()]):
            return
        room = _Room(self._service)
        try:
            await self._send(seats, room)
            return
        except Exception as caught:
            may_be_ones_fault, error = isinstance(caught, RefusalError | TooLarge), self._blame(caught, room.ticket)
        finally:
            room.ticket.release()
        if may_be_ones_fault and len(seats) > 1:
            await self._send_or_halve(seats[: len(seats) // 2])
            await self._send_or_halve(seats[len(seats) // 2 :])
        else:
            for seat in seats:
                seat.refuse(error)

    def _blame(self, caught: Exception, ticket: Ticket) -> PadError:
        if isinstance(caught, UpstreamFailed):
            self._watch.agreement = None
        if not isinstance(caught, RefusalError):
            return describe_fault(caught, ticket.request_id)
        doubt = self._watch.agreement and self._watch.agreement.doubt
        kind = InvalidRequest if caught.blames_request else UpstreamFailed
        return kind(f"{caught.message}; {doubt}" if doubt else caught.message)

    async def _send(self, seats: list[Seat], room: _Room) -> None:
        members, rows = [seat.member for seat in seats], sum([seat.rows for seat in seats])
        joint, first = Joint(self._definition, members, self._scheduler.filled(rows)), members[0]
        wishes = [member.wanted for member in members]
        wanted = list(dict.fromkeys(name for wish in wishes for name in wish)) if all(wishes) else []
        question = Question(await self._join(joint, room), wanted, first.parameters, first.input_parameters)
        content = sum([member.form.rows * member.form.content for member in members])
        self.metrics.observe("batch_rows", rows)
        self.metrics.observe("padding_ratio", 1 - content / joint.elements if joint.elements else 0)
        parts = joint.split(await self._ask(question, room, joint.elements))
        del question
        answers = []
        for seat, part in zip(seats, parts, strict=True):
            if isinstance(part, PadError):
                seat.refuse(part)
            elif not seat.answer.done():
                wish = seat.member.wanted
                answers.append((seat, {name: part[name] for name in wish if name in part} if wish else part))
        await self._deliver(answers, room, joint.elements)

    async def _join(self, joint: Joint, room: _Room) -> dict[str, Array]:
        inputs = {}
        for name, (stack, rows) in joint.padded.items():
            self._service.check_output(stack.output, f"the batch of {name}")
            [output] = await run_job(room.ticket, StackJob(stack), rows, room.ticket.claim.size)
            inputs[name] = np.ndarray(stack.output.shape, stack.output.element.numpy, output)
        for name, arrays in joint.plain.items():
            await room.claim_more(nbytes := sum([array.nbytes for array in arrays]))
            out = None if arrays[0].dtype.hasobject else room.buffer(nbytes)
            inputs[name] = await room.compute(nbytes // _COPIED_BYTES_PER_DECODED, partial(concatenate, arrays, out))
        joint.padded.clear()
        joint.plain.clear()
        return inputs

    async def _ask(self, question: Question, room: _Room, elements: int) -> dict[str, Array]:
        costs, seconds, measured = self._scheduler.costs, self._definition.upstream.timeout, None
        flight = costs.begin(time.perf_counter())
        try:
            async with asyncio.timeout(seconds):
                outputs, measured = await self._upstream.infer(question, room), elements
        except TimeoutError:
            raise UpstreamTimeout(f"the upstream did not reply within {seconds:g} s") from None
        except TooLarge:
            self._scheduler.max_elements = min(self._scheduler.max_elements, elements / 2)
            raise
        finally:
            self._watch.has_answered = measured is not None
            costs.end(flight, now := time.perf_counter(), measured)
            self.metrics.observe("upstream_seconds", now - flight.sent)
        return outputs

    async def _deliver(self, answers: Sequence[tuple[Seat, _Part]], room: _Room, elements: int) -> None:
        """Each gets a copy, so that a client that reads slowly keeps only its own rows alive."""
        sizes = [sum(map(held_bytes, part.values())) for _, part in answers]
        await room.claim_more(total := sum(sizes))
        self._scheduler.max_elements = self._batch_bytes * max(elements, 1) / max(room.ticket.claim.size, 1)
        copies = [{name: _like(view, room) for name, view in part.items()} for _, part in answers]

        def copy() -> None:
            for (_, part), own in zip(answers, copies, strict=True):
                for name, view in part.items():
                    own[name][...] = view

        await room.compute(total // _COPIED_BYTES_PER_DECODED, copy)
        for (seat, _), own, size in zip(answers, copies, sizes, strict=True):
            if not seat.answer.done():
                room.ticket.claim.hand_over(seat.claim, size)
                seat.answer.set_result(own)


def _like(view: Array, room: _Room) -> Array:
    is_pooled = view.nbytes >= POOLED_FROM and not view.dtype.hasobject
    return np.ndarray(view.shape, view.dtype, room.buffer(view.nbytes) if is_pooled else None)
