"""A request that waits for its answer as a future, in as many entries of the queue as it needs."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from padserve.errors import InvalidRequest, PadError, TooLarge
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Answer
from padserve.gateway.difference import failing
from padserve.gateway.entry import Entry, Form, Kind
from padserve.gateway.proof import Span, span_of
from padserve.gateway.queue import Queue
from padserve.gateway.request import Request, RequestPlanner, Sample, count_rows
from padserve.gateway.splitting import Assembly, Piece, Rows, Splitter
from padserve.gateway.trial_rows import row_of_answer
from padserve.gateway.trials import Outcome
from padserve.gateway.upstreams.base import RefusalError
from padserve.service.ticket import Ticket

_BYTES_OF_A_PART = 2048
"""About what Python takes for each part of a request that is split."""
_SPLITTING_BYTES_PER_ROW = 64
"""For the tables by which rows are sorted, where they are trimmed."""
_PARTS_CHECKED_AFTER_A_DRIFT = 16
"""Otherwise it is one from each replica that has no proof. The drift may be due to padding, which splitting is not."""
_WORK_OF_A_PART = 512
"""Placing a part's answer takes as long as decoding this many bytes."""


class _Part(Entry):
    """Some rows of a request, whose task waits for `future`."""

    def __init__(self, agreement: Agreement, request: Request, kind: Kind | None, rows: Rows, ticket: Ticket) -> None:
        """With no `kind`, it shares a batch with no other."""
        self.future: asyncio.Future[Answer | PadError] = asyncio.get_running_loop().create_future()
        super().__init__(Form.of(agreement, request, kind or self.future))
        self.inputs, self.borders = request.inputs, request.borders
        self.own_rows, self._ticket, self.traceparent, self.is_alone = rows, ticket, ticket.traceparent, not kind

    def open_ticket(self) -> Ticket:
        return self._ticket

    def take_answer(self, answer: Answer | PadError) -> None:
        self._ticket.batch_id = self.batch_id
        if not self.future.done():
            self.future.set_result(answer)


class ChangedError(Exception):
    """The model changed while a request's parts were being answered. Its argument is a version to keep to, or empty."""


async def ask(ticket: Ticket, queue: Queue, planner: RequestPlanner, sample: Sample) -> Answer:
    """The ticket then holds the outputs."""
    agreement, call = planner.agreement, sample.call
    is_empty = agreement.has_empty_row(sample.inputs) or agreement.has_empty_input(sample.inputs)
    may_share = call.can_be_batched and not is_empty
    trims = may_share and any(table.mask in sample.inputs for table in agreement.rule.trimmed.values())
    if not trims:
        request = planner.request(sample)
        if not call.can_be_batched or request.plan.rows <= agreement.limits.most_rows_of(request.plan.extents):
            kind = Kind.of(agreement, request.plan, call) if may_share else None
            return await _ask_whole(ticket, queue, _Part(agreement, request, kind, slice(None), ticket))
    else:
        await ticket.hold(_SPLITTING_BYTES_PER_ROW * count_rows(sample.inputs) + len(ticket.body) // 4)
    splitter = await ticket.compute(len(ticket.body) // 8 if trims else 0, partial(Splitter, planner, sample, trims))
    parts = _Parts(ticket, queue, agreement, splitter, may_share)
    pieces = await parts.answer()
    if len(pieces) > 1 and agreement.may_send_whole(splitter.count) and await parts.has_changed(pieces):
        with suppress(RefusalError):  # The answer in parts is then the only one that the upstream has.
            whole = _Part(agreement, planner.request(sample), None, slice(None), ticket)
            return await _ask_whole(ticket, queue, whole)
    ticket.claim.may_overdraw = True
    if len(pieces) == 1 and pieces[0].borders.keys().isdisjoint(agreement.rule.trimmed):
        return pieces[0].answer
    assembly = await ticket.compute(
        _WORK_OF_A_PART * len(pieces), partial(Assembly, agreement.rule, sample.inputs, pieces)
    )
    await ticket.hold(assembly.nbytes, "the reply")
    return pieces[0].answer._replace(outputs=await ticket.copy(assembly.nbytes, assembly.join))


async def _ask_whole(ticket: Ticket, queue: Queue, entry: _Part) -> Answer:
    ticket.unreserve()
    queue.add(entry)
    try:
        if isinstance(answer := await entry.future, PadError):
            raise answer.fresh()
    finally:
        queue.withdraw(entry)
    ticket.claim.may_overdraw = True  # Batches may have filled the budget with rows, which only replies set free.
    return answer


class _Parts:
    def __init__(self, ticket: Ticket, queue: Queue, agreement: Agreement, splitter: Splitter, may_share: bool) -> None:
        self._ticket, self._queue, self._agreement = ticket, queue, agreement
        self._splitter, self._may_share = splitter, may_share
        self._is_still_proven: Callable[[], bool] = lambda: True
        self._waiting: deque[_Part] = deque()
        self._last: _Part

    async def answer(self) -> list[Piece]:
        """Only a few batches' worth of rows are in the queue at a time, so that other requests take turns with them."""
        most_rows = (self._queue.most_batches + 1) * self._agreement.limits.max_size
        pieces: list[Piece] = []
        rows_waiting = 0
        try:
            for entry in self._entries():
                if self._waiting:
                    await self._ticket.hold(_BYTES_OF_A_PART)
                self._ticket.unreserve()
                self._waiting.append(entry)
                self._queue.add(entry)
                rows_waiting += entry.rows
                while rows_waiting >= most_rows:
                    rows_waiting -= await self._collect(pieces)
            while self._waiting:
                await self._collect(pieces)
            if len(pieces) > 1 and not self._is_still_proven():
                raise ChangedError("")
            return pieces
        finally:
            for entry in self._waiting:
                self._queue.withdraw(entry)

    async def has_changed(self, pieces: list[Piece]) -> bool:
        """Whether splitting may have changed the answer, on any replica that answered a part."""
        if not isinstance(pieces[0].rows, slice):  # Rows sorted by length have no answer as they were sent.
            return False
        checker, cut = self._queue.checker, self._agreement.rule.outputs
        shapes = [{name: x.shape[1:] for name, x in each.answer.outputs.items() if name not in cut} for each in pieces]
        if any(each != shapes[0] for each in shapes):
            return True
        unproven, has_drifted = [], False
        for piece in pieces if self._agreement.rule.audit.needs_proof else ():
            proof = checker.proof_of(self._last.kind, piece.answer.about)
            if not (proof and proof.allows(self._last.span, in_company=True)):
                unproven.append(piece)
                has_drifted |= bool(proof and proof.has_drifted)
        if has_drifted:
            suspects = unproven[:: -math.ceil(len(unproven) / _PARTS_CHECKED_AFTER_A_DRIFT)]
        else:
            suspects = list({piece.answer.about.url: piece for piece in reversed(unproven)}.values())
        for piece in suspects:
            if await self._differs_alone(piece):
                return True
        return False

    async def _differs_alone(self, piece: Piece) -> bool:
        """A part's first and last rows are asked by themselves to find out."""
        assert isinstance(piece.rows, slice)
        rows = range(self._splitter.count)[piece.rows]
        for place in sorted({0, len(rows) - 1}):
            alone = await self._ask_row(rows[place])
            in_part = row_of_answer(self._agreement.rule, piece.answer, slice(place, place + 1), alone)
            if not await self._agree(alone, in_part):
                return await self._agree(alone, await self._ask_row(rows[place]))  # Else the model samples.
        return False

    async def _ask_row(self, index: int) -> Outcome:
        rows = slice(index, index + 1)
        answer = await _ask_whole(
            self._ticket, self._queue, _Part(self._agreement, self._splitter.untrimmed(rows), None, rows, self._ticket)
        )
        return Outcome(answer.outputs, {}, answer.about.all_parameters)

    async def _agree(self, alone: Outcome, other: Outcome) -> bool:
        rule = self._agreement.rule
        return not failing(await other.compare_with(alone, self._ticket, rule), rule.audit.tolerance)

    async def _collect(self, pieces: list[Piece]) -> int:
        """Waits for the oldest part, and returns how many rows it has."""
        entry = self._waiting[0]
        if isinstance(answer := await entry.future, PadError):
            raise answer.fresh()
        self._last = self._waiting.popleft()
        self._queue.withdraw(entry)
        pieces.append(Piece(entry.own_rows, entry.borders, answer))
        if answer.about.version != pieces[0].answer.about.version:
            raise ChangedError(answer.about.version)
        return entry.rows

    def _entries(self) -> Iterator[_Part]:
        splitter, everything = self._splitter, slice(0, self._splitter.count)
        if not splitter.can_trim:
            for rows in splitter.in_order():
                yield self._part(rows, splitter.untrimmed(rows))
            return
        try:
            whole = splitter.untrimmed(slice(0, 1))
        except (InvalidRequest, TooLarge):  # Only once it is trimmed is it short enough to have any answer.
            for rows in splitter.by_length():
                yield self._part(rows, splitter.trimmed(rows))
            return
        kind = Kind.of(self._agreement, whole.plan, whole.call, is_trimmed=True)
        is_proven = partial(self._queue.checker.allows_anywhere, kind, self._span(whole, everything), in_company=True)
        if splitter.count > 1 and not is_proven():
            # Its rows stay together, since taking them apart would change the answer of a model that mixes rows.
            for rows in splitter.in_order():
                entry = self._part(rows, splitter.untrimmed(rows), kind)
                entry.span, entry.is_alone = self._span(whole, rows), True
                yield entry
            return
        self._is_still_proven = is_proven
        for rows in splitter.by_length():
            trimmed = splitter.trimmed(rows)
            entry = self._part(rows, trimmed, kind)
            if self._agreement.rule.audit.every:
                entry.untrimmed, entry.span = splitter.untrimmed(rows), _trimmed_span(whole, trimmed)
            yield entry

    def _span(self, whole: Request, rows: Rows) -> Span:
        assert isinstance(rows, slice)
        return span_of(_trimmed_span(whole, self._splitter.trimmed(row)) for row in self._splitter.extremes(rows))

    def _part(self, rows: Rows, request: Request, kind: Kind | None = None) -> _Part:
        kind = (kind or Kind.of(self._agreement, request.plan, request.call)) if self._may_share else None
        return _Part(self._agreement, request, kind, rows, self._ticket)


def _trimmed_span(whole: Request, trimmed: Request) -> Span:
    sent, kept = whole.plan.span.longest, trimmed.plan.span.longest
    cut = [sum(pair) for name, [pair] in trimmed.borders.items() if name not in whole.borders]
    return Span(kept, (*kept, *sent, sum(cut)))
