"""Watches whether padding changes a model's answers, by sending a padded request once more, alone."""

import asyncio
import logging
import math

from padserve.formats.arrays import held_bytes
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Answer
from padserve.gateway.cutting import CutError
from padserve.gateway.difference import Difference, compare, failing, worst
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.request import Request
from padserve.gateway.rule import RuleFile
from padserve.gateway.trip import Trip, answered
from padserve.gateway.upstreams.replicas import Replica
from padserve.service.service import Service
from padserve.service.ticket import Ticket, describe_fault

log = logging.getLogger("padserve")
_FIRST_BATCHES = 8
_FAILURES_OF_A_DRIFT = 3
_COPIES = 3
"""Of the request and its answer: what is kept of them, the second trip's, and room to encode that."""


class Audit:
    def __init__(self, service: Service, file: RuleFile, metrics: GatewayMetrics) -> None:
        self._service, self._file, self._table, self._metrics = service, file, file.rule.audit, metrics
        self._tasks: set[asyncio.Task[None]] = set()
        self.start_afresh()

    def start_afresh(self) -> None:
        self.has_drifted = self.isolates = False
        self._owed = _FIRST_BATCHES
        """How many of the next padded batches are audited."""
        self._batches = self._failures = 0

    def is_due(self) -> bool:
        """Call this for each batch that padded a request for its company's sake."""
        if not self._table.every:
            return False
        self._batches += 1
        if self._batches > _FIRST_BATCHES and (self._batches - _FIRST_BATCHES) % self._table.every == 0:
            self._owed = max(self._owed, 1)
        return self._owed > 0 and len(self._tasks) < _FIRST_BATCHES

    def begin(self, replica: Replica, agreement: Agreement, request: Request, answer: Answer, held: int) -> None:
        """The request and its answer take `held` bytes. While the server is half full, a later batch is audited."""
        ticket, budget = Ticket(self._service), self._service.budget
        nbytes = _COPIES * held
        if budget.held > budget.limit // 2 or not ticket.try_reserve_just(nbytes):
            return
        ticket.held, self._owed = held, self._owed - 1
        task = asyncio.create_task(self._run(Trip(ticket, agreement, [request]), ticket, replica, answer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: ticket.release())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run(self, trip: Trip, ticket: Ticket, replica: Replica, padded: Answer) -> None:
        try:
            [alone] = await trip.make(replica.aside)
            outputs = {name: each for name, each in answered(alone).outputs.items() if name in padded.outputs}
            nbytes = sum(map(held_bytes, outputs.values()))
            differences = await ticket.compute(nbytes // 8, lambda: compare(outputs, padded.outputs))
        except CutError as error:
            differences = {"an output": Difference(math.inf, math.inf, error.message)}
        except Exception as caught:  # With no second answer, nothing is known either way.
            code = describe_fault(caught, ticket.request_id).code
            log.debug("an audit got no answer", extra={"fields": {"model": self._file.name, "code": code}})
            return
        if differences:
            self._judge(*(failing(differences, self._table.tolerance) or worst(differences)))

    def _judge(self, output: str, difference: Difference) -> None:
        tolerance = difference.allowed(self._table.tolerance)
        has_passed = difference.relative <= tolerance
        self._metrics.count("audits", "passed" if has_passed else "failed")
        self._failures = 0 if has_passed else self._failures + 1
        if has_passed or self.has_drifted:
            return
        if self._failures < _FAILURES_OF_A_DRIFT and not difference.mismatch:
            self._owed = max(self._owed, 1)
            return
        self.has_drifted, self.isolates = True, self._table.on_drift == "isolate"
        found = difference.mismatch or f"differs by {difference.relative:.3g}, past {tolerance:g}"
        then = "its requests now go one to a batch" if self.isolates else "its clients may be getting wrong answers"
        fields = {"model": self._file.name, "output": output, "difference": f"{difference.relative:.3g}"}
        message = f"drift: padding changes the answers under {self._file.file}; {output}: {found}; {then}"
        log.error(message, extra={"fields": fields})
