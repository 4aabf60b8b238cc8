"""Batches that are made on purpose, to see whether a rule keeps a model's answers. `verify` and `probe` make them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.formats.open_inference import InferCall
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import LeastLengths
from padserve.gateway.difference import Difference, compare, compare_parameters
from padserve.gateway.request import Borders, Request, RequestPlanner
from padserve.gateway.splitting import Assembly, find_runs, split
from padserve.gateway.trip import Trip, answered
from padserve.gateway.upstreams.replicas import Replica
from padserve.service.ticket import Ticket

Tensors = dict[str, Array]


class Sample(NamedTuple):
    """A request as a client sends it, once its letterboxes have run."""

    inputs: Tensors
    call: InferCall = InferCall()
    borders: Borders = MappingProxyType({})


class Outcome(NamedTuple):
    """What a client gets for a sample."""

    outputs: Tensors
    is_kept: Tensors
    """For the outputs that `trim` may have cut: where it has not."""
    parameters: Mapping[str, Any]
    """The reply's."""

    def differences_from(self, alone: "Outcome", ignored_parameters: Collection[str] = ()) -> dict[str, Difference]:
        """What `trim` cut off is 0 by design, so that is not held against it."""
        expected = dict(alone.outputs)
        for name, is_kept in self.is_kept.items():
            if name in expected and (expected[name].shape, expected[name].dtype) == (
                is_kept.shape,
                self.outputs[name].dtype,
            ):
                expected[name] = np.where(is_kept, expected[name], self.outputs[name])
        return compare(expected, self.outputs) | compare_parameters(
            alone.parameters, self.parameters, ignored_parameters
        )


class Trials:
    """They take no client's turn, and are counted in no metric of the model. Each may raise what a `Trip` does."""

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

    def parts_of(self, sample: Sample, agreement: Agreement | None = None, trims: bool = True) -> list[Request]:
        """Raises `InvalidRequest` for a sample that the gateway would refuse."""
        agreement, inputs = agreement or self.agreement, dict(sample.inputs)
        for name, dtype in agreement.aligned_dtypes.items():
            if name in inputs and inputs[name].dtype.kind not in "Oc":
                inputs[name] = inputs[name].astype(dtype, copy=False)
        planner = RequestPlanner(agreement, self._ticket.service.settings.max_output_bytes)
        return split(planner, sample.call, inputs, sample.borders, find_runs(agreement.rule, inputs) if trims else [])

    async def _ask(
        self, agreement: Agreement, samples: Sequence[Sample], least: LeastLengths | None, trims: bool
    ) -> list[Outcome]:
        by_sample, held = [self.parts_of(sample, agreement, trims) for sample in samples], self._ticket.held
        try:
            trip = Trip(self._ticket, agreement, [part for parts in by_sample for part in parts], least)
            answers, outcomes = map(answered, await trip.make(self._replica)), []
            for parts in by_sample:
                own = [next(answers) for _ in parts]
                assembly = Assembly(agreement.rule, parts, own)
                await self._ticket.hold(2 * assembly.nbytes, "the reply")
                join = partial(_outcome, agreement, assembly, own[0].parameters)
                outcomes.append(await self._ticket.copy(assembly.nbytes, join))
            return outcomes
        finally:
            self._ticket.drop(self._ticket.held - held)


def _outcome(agreement: Agreement, assembly: Assembly, parameters: Mapping[str, Any]) -> Outcome:
    outputs, is_kept = assembly.join(), {}
    for name, cut in agreement.rule.cuts.items():
        if name in outputs and cut.source in agreement.rule.trimmed:
            is_kept[name] = np.zeros(outputs[name].shape, bool)
            for index in assembly.indexes(name):
                is_kept[name][index] = True
    return Outcome(outputs, is_kept, parameters)
