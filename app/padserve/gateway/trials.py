"""Batches that are made on purpose, by the proof, `verify` and `probe`, to see whether a rule keeps the answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest
from padserve.formats.arrays import held_bytes
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Batch, LeastLengths
from padserve.gateway.difference import Difference, compare, compare_parameters
from padserve.gateway.request import Request, RequestPlanner
from padserve.gateway.request import Sample as Sample
from padserve.gateway.rule import Rule
from padserve.gateway.sending import send
from padserve.gateway.splitting import Assembly, Piece, Rows, Splitter
from padserve.gateway.tables import Formula
from padserve.gateway.upstreams.base import RefusalError
from padserve.gateway.upstreams.replicas import Replica
from padserve.service.ticket import Ticket

Tensors = dict[str, Array]


class Outcome(NamedTuple):
    """What a client gets for a sample."""

    outputs: Tensors
    is_kept: Tensors
    """For the outputs that `trim` may have cut: where it has not."""
    parameters: Mapping[str, Any]
    """The reply's, and its outputs'."""
    version: str = ""
    formulas: Mapping[str, Sequence[Formula]] = {}
    """As in `About`."""

    def differences_from(self, alone: "Outcome", ignored_parameters: Collection[str] = ()) -> dict[str, Difference]:
        """What `trim` cut off is 0 by design, so that is not held against it."""
        expected = dict(alone.outputs)
        for name, is_kept in self.is_kept.items():
            own = self.outputs[name]
            if name in expected and (expected[name].shape, expected[name].dtype) == (own.shape, own.dtype):
                expected[name] = np.where(is_kept, expected[name], own)
        of_parameters = compare_parameters(alone.parameters, self.parameters, ignored_parameters)
        return compare(expected, self.outputs) | of_parameters

    async def compare_with(self, alone: "Outcome", ticket: Ticket, rule: Rule) -> dict[str, Difference]:
        """The same, off the event loop if the outputs are large."""
        nbytes = sum(map(held_bytes, alone.outputs.values()))
        work = partial(self.differences_from, alone, rule.batch.ignore_parameters or ())
        return await ticket.compute(nbytes // 8, work)


class Trials:
    """They take no client's turn, and are counted in no metric of the model. Each may raise what `send` does."""

    def __init__(self, ticket: Ticket, replica: Replica, agreement: Agreement) -> None:
        self.agreement, self._ticket, self._replica = agreement, ticket, replica.aside

    async def as_it_is(self, sample: Sample) -> Outcome:
        """The upstream's own answer, with the made inputs for the sample's own length."""
        file = replace(self.agreement.file, rule=self.agreement.rule.without_padding())
        [outcome] = await self._ask(replace(self.agreement, file=file), [sample], None, trims=False)
        return outcome

    async def alone(self, sample: Sample) -> Outcome:
        """The gateway's answer with `fit`'s padding and no more, untrimmed."""
        [outcome] = await self._ask(self.agreement, [sample], None, trims=False)
        return outcome

    async def together(self, samples: Sequence[Sample], least: LeastLengths | None = None) -> list[Outcome]:
        """The gateway's answers from one batch of them all. They must be of one kind, and fit a batch."""
        return await self._ask(self.agreement, samples, least, trims=True)

    async def alone_and_padded(
        self, rows: Sequence[Sample], paddings: Sequence[LeastLengths | None]
    ) -> list[tuple[Outcome, Outcome]]:
        """For rows that the gateway made up. One that is refused on its own shows nothing, and is left out."""
        pairs = []
        for row in rows:
            try:
                alone = await self.alone(row)
            except (InvalidRequest, RefusalError):
                continue
            for least in paddings:
                [padded] = await self.together([row], least)
                pairs.append((alone, padded))
        return pairs

    def parts_of(self, sample: Sample) -> list[Request]:
        """Raises `InvalidRequest` for a sample that the gateway would refuse."""
        return [request for _, request in self._split(self.agreement, sample, trims=True)]

    def _split(self, agreement: Agreement, sample: Sample, trims: bool) -> list[tuple[Rows, Request]]:
        inputs = sample.inputs | {
            name: sample.inputs[name].astype(dtype) for name, dtype in agreement.conversions(sample.inputs).items()
        }
        planner = RequestPlanner(agreement, self._ticket.service.settings.max_output_bytes)
        splitter = Splitter(planner, sample._replace(inputs=inputs), trims)
        return [(rows, splitter.trimmed(rows)) for rows in splitter.by_length()]

    async def _ask(
        self, agreement: Agreement, samples: Sequence[Sample], least: LeastLengths | None, trims: bool
    ) -> list[Outcome]:
        by_sample, held = [self._split(agreement, sample, trims) for sample in samples], self._ticket.held
        try:
            batch = Batch(agreement, [request for parts in by_sample for _, request in parts], least)
            reply, outcomes = await send(self._ticket, self._replica, batch), []
            for fault in reply.faults.values():
                raise fault.fresh()
            answers = map(reply.answer, count())
            for sample, parts in zip(samples, by_sample, strict=True):
                pieces = [Piece(rows, request.borders, next(answers)) for rows, request in parts]
                outcomes.append(await outcome_of(self._ticket, agreement.rule, sample.inputs, pieces))
            return outcomes
        finally:
            self._ticket.drop(self._ticket.held - held)


async def outcome_of(ticket: Ticket, rule: Rule, inputs: Tensors, pieces: Sequence[Piece]) -> Outcome:
    """For a request with these inputs, from the answers to its parts."""
    assembly, about = Assembly(rule, inputs, pieces), pieces[0].answer.about
    await ticket.hold(2 * assembly.nbytes, "the reply")
    outputs, is_kept = await ticket.copy(assembly.nbytes, partial(_join, rule, assembly))
    return Outcome(outputs, is_kept, about.all_parameters, about.version, about.formulas)


def _join(rule: Rule, assembly: Assembly) -> tuple[Tensors, Tensors]:
    outputs, is_kept = assembly.join(), {}
    for name, cut in rule.cuts.items():
        if name in outputs and cut.source in rule.trimmed:
            is_kept[name] = np.zeros(outputs[name].shape, bool)
            for index in assembly.indexes[name]:
                is_kept[name][index] = True
    return outputs, is_kept
