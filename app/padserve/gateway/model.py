"""A gateway model at work: takes a request from any door, and gives it its rows of a batch's answer."""

import asyncio
from functools import partial

import numpy as np

from padserve.core.dtypes import DTYPES, Array
from padserve.errors import InvalidRequest, PadError, UpstreamFailed
from padserve.formats.heads import PARSED_BYTES_PER_BYTE
from padserve.formats.open_inference import InferCall, InferResult, check_outputs
from padserve.gateway.batcher import Batcher
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.request import Request, RequestPlanner
from padserve.gateway.rule import PLACEMENT_SUFFIX, RuleFile
from padserve.gateway.upstreams.connecting import connect
from padserve.gateway.upstreams.health import Health
from padserve.service.budget import Share
from padserve.service.letterbox_jobs import Letterboxer
from padserve.service.model import VERSION, Description, Model, check_version
from padserve.service.service import UPKEEP_SECONDS, Service
from padserve.service.ticket import Ticket


class GatewayModel(Model):
    share: Share

    def __init__(self, service: Service, file: RuleFile, metrics: GatewayMetrics) -> None:
        self.name, self.share = file.name, Share()
        self._service, self._rule, self._metrics = service, file.rule, metrics
        self._health = Health(file, connect(file.rule.upstream, file.name, service.budget.limit))
        self._batcher = Batcher(service, file.rule, self._health, metrics)
        self._planner: RequestPlanner | None = None
        self._tasks = [asyncio.create_task(self._health.keep_checking()), asyncio.create_task(self._keep_up())]

    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: dict[str, Array]) -> InferResult:
        check_version(version)
        ticket.claim.count_in(self.share)
        agreement = self._health.agreement or await self._health.describe()
        if agreement.fault:
            raise UpstreamFailed(agreement.fault)
        if self._planner is None or self._planner.agreement is not agreement:
            self._planner = RequestPlanner(agreement, self._service.settings.max_output_bytes)
        if call.wanted and agreement.outputs:
            check_outputs(call.wanted, [*agreement.outputs, *self._rule.placements])
        request, placements = await self._admit(ticket, self._planner, call, inputs)
        outputs = await self._batcher.submit(ticket, agreement, request) | placements
        ticket.claim.may_overdraw = True  # Batches may have filled the budget with rows, which only replies set free.
        check_outputs(call.wanted, outputs)
        return InferResult(outputs, VERSION)

    async def describe(self, version: str) -> Description:
        check_version(version)
        try:
            agreement = await self._health.describe_fully()
        except PadError as error:
            raise UpstreamFailed(error.message) from None
        return Description(self.name, *agreement.signatures(), agreement.metadata.platform, self._rule.batch.most_rows)

    async def is_ready(self, version: str) -> bool:
        check_version(version)
        return await self._health.is_ready()

    async def only_input(self) -> tuple[str, list[int]]:
        """The name and shape of the input for a body that is one picture."""
        agreement = self._health.agreement or await self._health.describe()
        names = [name for name in agreement.inputs or self._rule.inputs if name not in self._rule.made_inputs]
        if len(names) != 1:
            raise InvalidRequest(f"a picture as the body needs a model with one input, and this has {len(names)}")
        return names[0], [1, 1] if agreement.has_column_of(names[0]) else [1]

    def publish_gauges(self) -> None:
        self._metrics.set_gauges(self._health.is_up, len(self._batcher))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._batcher.close()
        await self._health.close()

    async def _keep_up(self) -> None:
        while True:
            self._batcher.expire()
            self._batcher.shed(self.share)
            self.publish_gauges()
            await asyncio.sleep(UPKEEP_SECONDS)

    async def _admit(
        self, ticket: Ticket, planner: RequestPlanner, call: InferCall, inputs: dict[str, Array]
    ) -> tuple[Request, dict[str, Array]]:
        """The request as a batch takes it, and the outputs that are known already."""
        placements, borders = {}, {}
        for name, letterbox in self._rule.letterboxes.items():
            if name in inputs:
                planner.count_rows(inputs)
                inputs[name], placed = await Letterboxer(ticket, letterbox, letterbox.backend).run_rows(
                    inputs[name], name
                )
                paddings = np.array([each.paddings for each in placed])
                placements[name + PLACEMENT_SUFFIX] = np.hstack([[each.scale for each in placed], paddings[..., 0]])
                borders[name] = paddings.min(axis=0).tolist()
        plan = planner.plan(inputs, call.quantizations)
        for name, dtype_name in plan.mask_dtypes.items():
            if name in inputs and inputs[name].dtype != (dtype := DTYPES[dtype_name].numpy):
                await ticket.hold(nbytes := inputs[name].size * dtype.itemsize)
                inputs[name] = await ticket.copy(nbytes, partial(inputs[name].astype, dtype))
        if not call.is_kept:
            await ticket.hold(PARSED_BYTES_PER_BYTE * len(call.parameters_text))
        ticket.unreserve()
        inputs |= plan.lengths
        return Request(plan, call, inputs, borders), placements
