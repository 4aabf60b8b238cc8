"""A gateway model at work: takes a request from any door, and gives it its rows of a batch's answer."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from padserve.core.cache import BoundedCache
from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, NotFound, PadError, UpstreamFailed
from padserve.formats.descriptions import Description
from padserve.formats.heads import PARSED_BYTES_PER_BYTE
from padserve.formats.open_inference import InferCall, InferResult, check_outputs
from padserve.formats.urls import Protocol, protocol_of
from padserve.gateway.agreement import Agreement
from padserve.gateway.batcher import Batcher
from padserve.gateway.forwarding import Forwarder
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.request import Borders, Request, RequestPlanner, count_rows
from padserve.gateway.rule import PLACEMENT_SUFFIX, RuleFile
from padserve.gateway.splitting import Assembly, find_runs, split
from padserve.gateway.trials import Sample, Trials
from padserve.gateway.upstreams.connecting import connect_model
from padserve.gateway.upstreams.passing import Destination
from padserve.gateway.upstreams.replicas import Replica, least_busy
from padserve.gateway.verifying import verify
from padserve.gateway.versions import Versions
from padserve.service.budget import Share
from padserve.service.letterbox_jobs import Letterboxer
from padserve.service.model import Model
from padserve.service.service import UPKEEP_SECONDS, Service
from padserve.service.ticket import Ticket

_BYTES_OF_A_PART = 4096
"""About what Python takes for each part of a request that is split."""


class GatewayModel(Model):
    def __init__(self, service: Service, file: RuleFile, metrics: GatewayMetrics) -> None:
        self.name, self.file, self.replicas = file.name, file, connect_model(service.settings, file)
        self._service, self._rule, self._metrics, self._share = service, file.rule, metrics, Share()
        self._versions = Versions(file, self.replicas)
        forwarder = Forwarder(
            service, file, self._versions, metrics, len(self.replicas) * file.rule.upstream.concurrency
        )
        self.audit, self._batcher = forwarder.audit, Batcher(service, file.rule, self.replicas, forwarder)
        self._planners: BoundedCache[str, RequestPlanner] = BoundedCache(64)
        self._in_progress = 0
        chores = (self.replicas.keep_checking(), self._versions.keep_asking(), self._keep_up())
        self._tasks = list(map(asyncio.create_task, chores))

    def admit(self, ticket: Ticket, is_counted: bool) -> None:
        ticket.claim.count_in(self._share)
        ticket.on_close = self._count if is_counted else self._leave
        self._in_progress += 1
        if is_counted:
            self._metrics.begin_request()

    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: dict[str, Array]) -> InferResult:
        agreement = self._versions.known(version) or await self._agree(version)
        planner = self._planner(agreement)
        if call.wanted and agreement.output_names and not call.wanted.keys() <= agreement.output_names.keys():
            check_outputs(call.wanted, agreement.output_names)
        borders, placements = await self._letterbox(ticket, inputs) if self._rule.letterboxes else ({}, {})
        for name, dtype in agreement.aligned_dtypes.items():
            if name in inputs and inputs[name].dtype != dtype and inputs[name].dtype.kind not in "Oc":
                await ticket.hold(nbytes := inputs[name].size * dtype.itemsize)
                inputs[name] = await ticket.copy(nbytes, partial(inputs[name].astype, dtype))
        if not call.is_kept:
            await ticket.hold(PARSED_BYTES_PER_BYTE * len(call.parameters_text))
        runs = []
        if self._rule.trimmed and not self.audit.isolates:
            await ticket.hold(_BYTES_OF_A_PART * count_rows(inputs))
            runs = await ticket.compute(len(ticket.body) // 8, partial(find_runs, self._rule, inputs))
        plan = None if runs else planner.plan(inputs, call.quantizations)
        if plan and plan.rows <= (step := agreement.limits.most_rows_of(plan.extents)):
            parts = [Request(plan, call, inputs | plan.made if plan.made else inputs, borders)]
        else:
            await ticket.hold(_BYTES_OF_A_PART * plan.rows // step if plan else 0)
            parts = split(planner, call, inputs, borders, runs)
        ticket.unreserve()
        answers = await self._batcher.submit(ticket, agreement, parts)
        ticket.claim.may_overdraw = True  # Batches may have filled the budget with rows, which only replies set free.
        outputs, answered_by, parameters, output_parameters, _ = answers[0]
        if runs or len(parts) > 1:
            assembly = Assembly(self._rule, parts, answers)
            await ticket.hold(assembly.nbytes, "the reply")
            outputs = await ticket.copy(assembly.nbytes, assembly.join)
        outputs |= placements
        check_outputs(call.wanted, outputs)
        return InferResult(outputs, answered_by, parameters, output_parameters)

    async def verify(self, ticket: Ticket, call: InferCall, inputs: dict[str, Array]) -> dict[str, Any]:
        """Whether padding changes the answer to this sample, as `padserve verify` reports it."""
        agreement = await self._agree("")
        borders, _ = await self._letterbox(ticket, inputs)
        return await verify(Trials(ticket, least_busy(self.replicas), agreement), Sample(inputs, call, borders))

    async def describe(self, version: str) -> Description:
        try:
            agreement = await self._agree(version)
        except NotFound:
            raise
        except PadError as error:
            raise UpstreamFailed(error.message) from None
        if agreement.why_undescribed:
            raise UpstreamFailed(agreement.why_undescribed)
        return agreement.description()

    async def is_ready(self, version: str) -> bool:
        if not await self.replicas.check():
            return False
        try:
            agreement = self._versions.known(version) or await self._agree(version)
            is_default = agreement.version == self._rule.upstream.version
            return is_default or await least_busy(self.replicas).upstream.is_ready(agreement.version)
        except NotFound:
            raise
        except PadError:
            return False

    async def only_input(self) -> tuple[str, list[int]]:
        """The name and shape of the input for a body that is one picture."""
        agreement = self._versions.known("") or await self._agree("")
        names = [name for name in agreement.inputs or self._rule.inputs if name not in self._rule.made_inputs]
        if len(names) != 1:
            raise InvalidRequest(f"a picture as the body needs a model with one input, and this has {len(names)}")
        return names[0], [1, 1] if agreement.has_column_of(names[0]) else [1]

    async def destination(self, protocol: Protocol, version: str, others: Sequence[Replica]) -> Destination | None:
        """For a request that cannot be batched. `others` are the same servers, where they speak its protocol too."""
        replicas = [replica for replica in self.replicas if protocol_of(replica.upstream.url) == protocol] or others
        if not replicas:
            return None
        upstream_version = self._rule.upstream.version
        if version:
            upstream_version = (self._versions.known(version) or await self._versions.ask(version)).version
        return Destination(replicas, self.file.upstream_model, upstream_version, self._rule.upstream.timeout)

    def to_json(self) -> dict[str, Any]:
        listed, agreement = self.file.to_json(), self._versions.known("") or Agreement(self.file)
        listed["batch"]["max_size"] = agreement.limits.max_size
        return listed

    def publish_gauges(self) -> None:
        is_up = self.replicas.is_ready and not self._versions.disagrees
        self._metrics.set_gauges(is_up, len(self._batcher), self.audit.has_drifted)

    async def close_when_idle(self) -> None:
        try:
            while self._in_progress:
                await asyncio.sleep(UPKEEP_SECONDS)
        finally:
            await self.close()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._versions.close()
        await self._batcher.close()
        await self.audit.close()
        await self.replicas.close()

    async def _keep_up(self) -> None:
        while True:
            self._batcher.keep_up(self._share)
            await asyncio.sleep(UPKEEP_SECONDS)

    def _count(self, status: int, seconds: float) -> None:
        self._in_progress -= 1
        self._metrics.count_request(status, seconds)

    def _leave(self, status: int, seconds: float) -> None:
        self._in_progress -= 1

    async def _agree(self, version: str) -> Agreement:
        agreement = await self._versions.ask(version)
        if agreement.fault:
            raise UpstreamFailed(agreement.fault)
        return agreement

    def _planner(self, agreement: Agreement) -> RequestPlanner:
        planner = self._planners.get(agreement.version)
        if planner is None or planner.agreement is not agreement:
            planner = RequestPlanner(agreement, self._service.settings.max_output_bytes)
            self._planners.remember(agreement.version, planner)
        return planner

    async def _letterbox(self, ticket: Ticket, inputs: dict[str, Array]) -> tuple[Borders, dict[str, Array]]:
        """Puts each letterbox's result in its input's place. Returns their borders, and the outputs that they add."""
        borders, placements = {}, {}
        for name, letterbox in self._rule.letterboxes.items():
            if name in inputs:
                count_rows(inputs)
                letterboxer = Letterboxer(ticket, letterbox, letterbox.backend)
                inputs[name], placed = await letterboxer.run_rows(inputs[name], name)
                paddings = np.array([each.paddings for each in placed])
                placements[name + PLACEMENT_SUFFIX] = np.hstack([[each.scale for each in placed], paddings[..., 0]])
                borders[name] = paddings.min(axis=0).clip(0).tolist()  # What `cover` cut off is no border.
        return borders, placements
