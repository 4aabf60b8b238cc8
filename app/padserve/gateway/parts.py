"""A request that waits for its answer as a future, in as many entries of the queue as it needs."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, PadError, TooLarge
from padserve.gateway.batch import Answer
from padserve.gateway.entry import Entry, Kind
from padserve.gateway.proof import Span, span_of
from padserve.gateway.queue import Queue
from padserve.gateway.request import Borders, Request, RequestPlanner, Sample
from padserve.gateway.rule import Rule
from padserve.gateway.splitting import Assembly, Piece, Rows, Splitter
from padserve.service.ticket import Ticket

_BYTES_OF_A_PART = 2048
"""About what Python takes for each part of a request that is split."""
_SPLITTING_BYTES_PER_ROW = 64
"""For the tables by which rows are sorted, where they are trimmed."""
_WORK_OF_A_PART = 512
"""Placing a part's answer takes as long as decoding this many bytes."""

_Future = asyncio.Future[tuple[Borders, Answer] | PadError]


class ChangedError(Exception):
    """The model changed while a request's parts were being answered. Its argument is a version to keep to, or empty."""


async def ask(ticket: Ticket, queue: Queue, planner: RequestPlanner, sample: Sample) -> Answer:
    """The ticket then holds the outputs."""
    agreement, rows = planner.agreement, len(next(iter(sample.inputs.values()), ()))
    may_share = sample.call.can_be_batched and not has_empty_row(agreement.rule, sample.inputs)
    trims = may_share and bool(agreement.rule.trimmed)
    if trims:
        await ticket.hold(_SPLITTING_BYTES_PER_ROW * rows + len(ticket.body) // 4)
    splitter = await ticket.compute(len(ticket.body) // 8 * trims, partial(Splitter, planner, sample, trims))
    parts = _Parts(ticket, queue, planner, splitter, may_share, may_split=sample.call.can_be_batched)
    pieces = await parts.answer()
    ticket.claim.may_overdraw = True  # Batches may have filled the budget with rows, which only replies set free.
    if len(pieces) == 1 and pieces[0].borders.keys().isdisjoint(agreement.rule.trimmed):
        return pieces[0].answer
    assembly = await ticket.compute(
        _WORK_OF_A_PART * len(pieces), partial(Assembly, agreement.rule, sample.inputs, pieces)
    )
    await ticket.hold(assembly.nbytes, "the reply")
    return pieces[0].answer._replace(outputs=await ticket.copy(assembly.nbytes, assembly.join))


def has_empty_row(rule: Rule, inputs: dict[str, Array]) -> bool:
    """Whether a client's own mask or length marks no content in some row, where that matters to a proof.

    A model's answer to such a row is arbitrary, and comparing it would end the batching for all clients.
    """
    for name in rule.content_markers if rule.audit.needs_proof else ():
        if (marker := inputs.get(name)) is not None and marker.ndim and not marker.dtype.hasobject:
            if not np.count_nonzero(marker):
                return True
            if len(marker) > 1 and not marker.reshape(len(marker), -1).any(axis=1).all():
                return True
    return False


class _Parts:
    def __init__(
        self,
        ticket: Ticket,
        queue: Queue,
        planner: RequestPlanner,
        splitter: Splitter,
        may_share: bool,
        may_split: bool,
    ) -> None:
        self._ticket, self._queue, self._splitter, self._may_share = ticket, queue, splitter, may_share
        self._agreement, self._may_split = planner.agreement, may_split
        self._is_still_proven: Callable[[], bool] = lambda: True
        self._waiting: deque[tuple[Rows, Entry, _Future]] = deque()

    async def answer(self) -> list[Piece]:
        """Only a few batches' worth of rows are in the queue at a time, so that other requests take turns with them."""
        most_rows = (self._queue.most_batches + 1) * self._agreement.limits.max_size
        pieces: list[Piece] = []
        rows_waiting = 0
        try:
            for rows, entry, future in self._entries():
                if self._waiting:
                    await self._ticket.hold(_BYTES_OF_A_PART)
                self._ticket.unreserve()
                self._waiting.append((rows, entry, future))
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
            for _, entry, _ in self._waiting:
                self._queue.withdraw(entry)

    async def _collect(self, pieces: list[Piece]) -> int:
        """Waits for the oldest part, and returns how many rows it has."""
        rows, entry, future = self._waiting[0]
        if isinstance(result := await future, PadError):
            raise result.fresh()
        self._waiting.popleft()
        self._queue.withdraw(entry)
        pieces.append(Piece(rows, *result))
        if (version := result[1].about.version) != pieces[0].answer.about.version:
            raise ChangedError(version)
        return entry.rows

    def _entries(self) -> Iterator[tuple[Rows, Entry, _Future]]:
        splitter, everything = self._splitter, slice(0, self._splitter.count)
        if not splitter.can_trim:
            for rows in splitter.in_order() if self._may_split else [everything]:
                yield rows, *self._entry(splitter.untrimmed(rows))
            return
        try:
            whole = splitter.untrimmed(slice(0, 1))
        except (InvalidRequest, TooLarge):  # Only once it is trimmed is it short enough to have any answer.
            for rows in splitter.by_length():
                yield rows, *self._entry(splitter.trimmed(rows))
            return
        kind = Kind.of(self._agreement, whole.plan, whole.call, is_trimmed=True)
        is_proven = partial(self._queue.checker.allows_anywhere, kind, self._span(whole, everything), in_company=True)
        if splitter.count > 1 and not is_proven():
            # Its rows stay together, since taking them apart would change the answer of a model that mixes rows.
            for rows in splitter.in_order():
                entry, future = self._entry(splitter.untrimmed(rows), kind)
                entry.span, entry.is_alone = self._span(whole, rows), True
                yield rows, entry, future
            return
        self._is_still_proven = is_proven
        for rows in splitter.by_length():
            trimmed = splitter.trimmed(rows)
            entry, future = self._entry(trimmed, kind)
            if self._agreement.rule.audit.every:
                entry.alone, entry.span = splitter.untrimmed(rows), _trimmed_span(whole, trimmed)
            yield rows, entry, future

    def _span(self, whole: Request, rows: Rows) -> Span:
        assert isinstance(rows, slice)
        return span_of(_trimmed_span(whole, self._splitter.trimmed(row)) for row in self._splitter.extremes(rows))

    def _entry(self, request: Request, kind: Kind | None = None) -> tuple[Entry, _Future]:
        future: _Future = asyncio.get_running_loop().create_future()

        def on_answer(answer: Answer | PadError) -> None:
            if not future.done():
                future.set_result(answer if isinstance(answer, PadError) else (entry.request.borders, answer))

        may_share = self._may_share and (request.plan.content or not self._agreement.rule.audit.needs_proof)
        own_kind = (kind or Kind.of(self._agreement, request.plan, request.call)) if may_share else future
        entry = Entry(self._agreement, request, own_kind, self._ticket, on_answer)
        entry.is_alone = not may_share
        return entry, future


def _trimmed_span(whole: Request, trimmed: Request) -> Span:
    sent, kept = whole.plan.span.longest, trimmed.plan.span.longest
    cut = [sum(pair) for name, [pair] in trimmed.borders.items() if name not in whole.borders]
    return Span(kept, (*kept, *sent, sum(cut)))
