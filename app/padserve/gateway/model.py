"""A gateway model at work: takes a request from any door, and gives it its rows of a batch's answer."""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from padserve.core.cache import BoundedCache
from padserve.core.dtypes import Array, lookup_dtype
from padserve.core.plan import OPEN
from padserve.errors import InvalidRequest, NotFound, Overloaded, PadError, UpstreamFailed
from padserve.formats.descriptions import Description
from padserve.formats.heads import PARSED_BYTES_PER_BYTE
from padserve.formats.open_inference import InferCall, InferResult, check_outputs
from padserve.formats.payloads import BytesPayload, StringsPayload
from padserve.formats.schemas.requests import STRINGS, AnyTensor
from padserve.formats.urls import Protocol, protocol_of
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Answer
from padserve.gateway.entry import Form, Kind
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.parts import ChangedError, ask
from padserve.gateway.queue import Queue
from padserve.gateway.request import Borders, RequestPlanner, Sample, count_rows
from padserve.gateway.rule import MASK_SUFFIX, PLACEMENT_SUFFIX, RuleFile
from padserve.gateway.trials import Trials
from padserve.gateway.upstreams.base import AbsentError
from padserve.gateway.upstreams.connecting import connect_model
from padserve.gateway.upstreams.headers import counted_headers
from padserve.gateway.upstreams.passing import Destination
from padserve.gateway.upstreams.replicas import Replica, least_busy
from padserve.gateway.verifying import verify
from padserve.gateway.versions import Versions
from padserve.service.budget import Share
from padserve.service.letterbox_jobs import Letterboxer
from padserve.service.model import Model
from padserve.service.service import UPKEEP_SECONDS, Service
from padserve.service.ticket import Ticket

_MOST_ATTEMPTS = 3
"""At a request in several parts, whose model changes under it."""


class GatewayModel(Model):
    def __init__(self, service: Service, file: RuleFile, metrics: GatewayMetrics) -> None:
        self.name, self.file, self.replicas = file.name, file, connect_model(service.settings, file)
        self._service, self._rule, self._metrics, self._share = service, file.rule, metrics, Share()
        self._versions = Versions(file, self.replicas)
        self.queue = Queue(service, file, self.replicas, self._versions, metrics)
        self.ignored_headers = frozenset(file.rule.batch.ignore_headers or ())
        self._planners: BoundedCache[str, RequestPlanner] = BoundedCache(64)
        self._in_progress = 0
        chores = (self.replicas.keep_checking(), self._versions.keep_asking(), self._keep_up())
        self._tasks = list(map(asyncio.create_task, chores))

    def own_headers(self, pairs: Iterable[tuple[str, str | bytes]]) -> dict[str, str]:
        return counted_headers(pairs, self.ignored_headers or ())

    def changes(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        return self._rule.changes(shapes)

    def admit(self, ticket: Ticket, is_counted: bool) -> None:
        ticket.claim.count_in(self._share)
        ticket.on_close = self._count if is_counted else self._leave
        self._in_progress += 1
        if is_counted:
            self._metrics.in_progress += 1

    def form_of(self, version: str, call: InferCall, inputs: dict[str, Array]) -> Form | None:
        """For a request that has been answered. None where such a request needs work before it can be an entry."""
        agreement, masks = self._versions.known(version), [table.mask for table in self._rule.trimmed.values()]
        if not agreement or not call.can_be_batched or self._rule.letterboxes or inputs.keys() & masks:
            return None
        request = self._planner(agreement).request(Sample(inputs, call))
        plan = request.plan
        is_split = plan.rows > agreement.limits.most_rows_of(plan.extents)
        if is_split or agreement.conversions(inputs) or agreement.has_empty_input(inputs):
            return None
        # Requests that differ in length alone share these two objects, so a batch compares them by identity.
        kind, known = Kind.of(agreement, plan, call), self._service.known
        key = self, kind, call.is_binary_default, *call.wanted.items()
        kind, request.call = known.get(key) or known.remember(key, (kind, call))
        return Form.of(agreement, request, kind)

    def admit_small(self, version: str, form: Form, nbytes: int) -> bool:
        """In place of `admit` and `infer`, for a request that its door adds to the queue, at a flat charge."""
        if self._versions.known(version) is not form.agreement or not self._service.budget.try_charge(
            self._share, nbytes
        ):
            return False
        self._in_progress += 1
        self._metrics.in_progress += 1
        self._service.in_progress += 1
        return True

    def release_small(self, count: int, nbytes: int, seconds: Sequence[float]) -> None:
        """`seconds` are, in ascending order, those of the ones that were answered. The others now have tickets."""
        self._service.budget.refund(self._share, nbytes)
        self._in_progress -= count
        self._metrics.in_progress -= count
        self._service.in_progress -= count
        self._metrics.count("requests", "200", len(seconds))
        self._metrics.observe("request_seconds", *seconds)

    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: dict[str, Array]) -> InferResult:
        agreement = self._versions.known(version) or await self._agree(version)
        if agreement.output_names:
            check_outputs(call.wanted, agreement.output_names)
        inputs = dict(inputs)
        borders, added = await self._letterbox(ticket, agreement, inputs)
        for name, dtype in agreement.conversions(inputs).items():
            await ticket.hold(nbytes := inputs[name].size * dtype.itemsize)
            inputs[name] = await ticket.copy(nbytes, partial(inputs[name].astype, dtype))
        if not call.is_kept:
            await ticket.hold(PARSED_BYTES_PER_BYTE * len(call.parameters_text))
        result = (await self._ask(ticket, agreement, Sample(inputs, call, borders))).result()
        result.outputs.update(added)
        check_outputs(call.wanted, result.outputs)
        return result

    async def _ask(self, ticket: Ticket, agreement: Agreement, sample: Sample) -> Answer:
        """A request whose parts meet two versions, as in a rolling upgrade, starts again and keeps to one."""
        own = agreement
        for _ in range(_MOST_ATTEMPTS):
            held = ticket.held
            try:
                return await ask(ticket, self.queue, self._planner(own), sample)
            except ChangedError as change:
                [version] = change.args
            except AbsentError:
                if own is agreement:
                    raise
                version = ""
            ticket.drop(ticket.held - held)
            own = agreement
            if any(version in replica.versions for replica in self.replicas):
                with suppress(PadError):  # It may have been unloaded meanwhile, or its last replica be stopping.
                    own = self._versions.known(version) or await self._agree(version)
        raise Overloaded("the upstream's model kept changing while the parts of this request were answered")

    async def verify(self, ticket: Ticket, call: InferCall, inputs: dict[str, Array]) -> dict[str, Any]:
        """Whether padding changes the answer to this sample, as `padserve verify` reports it."""
        agreement = await self._agree("")
        borders, _ = await self._letterbox(ticket, agreement, inputs)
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
            return any(replica.trouble is None and replica.has(agreement.version) for replica in self.replicas)
        except NotFound:
            raise
        except PadError:
            return False

    async def as_only_input(self, body: memoryview, version: str, is_file: bool) -> dict[str, AnyTensor]:
        """For a body that is one row of the model's only input: a picture's file, or Triton's raw binary request."""
        agreement = self._versions.known(version) or await self._agree(version)
        names = [name for name in agreement.inputs or self._rule.inputs if name not in self._rule.made_inputs]
        if len(names) != 1:
            what = "a picture as the body" if is_file else "a raw binary request"
            raise InvalidRequest(f"{what} needs a model with one input, and this has {len(names)}")
        [name] = names
        listed = next((tensor for tensor in agreement.description().inputs if tensor.name == name), None)
        if is_file or (listed.datatype == "BYTES" if listed else name in self._rule.letterboxes):
            shape = [1, 1] if agreement.has_column_of(name) else [1]
            return {name: AnyTensor.model_construct(dtype=STRINGS, shape=shape, data=StringsPayload([body]))}
        if not listed or listed.shape[1:].count(OPEN) > 1 or not (dtype := lookup_dtype(listed.datatype)):
            raise InvalidRequest(f"a raw binary request needs metadata that leaves at most one axis of {name} open")
        elements = len(body) // dtype.numpy.itemsize // max(abs(math.prod(listed.shape[1:])), 1)
        shape = [1, *(elements if length == OPEN else length for length in listed.shape[1:])]
        return {name: AnyTensor.model_construct(dtype=dtype.name, shape=shape, data=BytesPayload(body))}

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
        proofs = self.queue.checker.proofs
        batching, why_alone = self.queue.checker.findings.status(proofs)
        status = {"is_up": self.replicas.is_ready, "fault": self._fault, "batching": batching, "why_alone": why_alone}
        return listed | {"status": status | {"proven_length": self.queue.checker.findings.proven_length(proofs)}}

    def publish_gauges(self) -> None:
        proofs = self.queue.checker.proofs
        has_drifted, proven_length = (
            any(proof.has_drifted for proof in proofs),
            self.queue.checker.findings.proven_length(proofs),
        )
        self._metrics.set_gauges(not self._fault, len(self.queue), has_drifted, proven_length)

    @property
    def _fault(self) -> str | None:
        """Why no request can be served."""
        if self.replicas.is_ready:
            return self._versions.fault
        return f"the upstream is down: {self.replicas[0].trouble or 'it lacks the version that the file names'}"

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
        await self.queue.close()
        await self.replicas.close()

    async def _keep_up(self) -> None:
        while True:
            self.queue.keep_up(self._share)
            await asyncio.sleep(UPKEEP_SECONDS)

    def _count(self, status: int, seconds: float) -> None:
        self._in_progress -= 1
        self._metrics.in_progress -= 1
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

    async def _letterbox(
        self, ticket: Ticket, agreement: Agreement, inputs: dict[str, Array]
    ) -> tuple[Borders, dict[str, Array]]:
        """Puts each letterbox's result and `mask` among the inputs. Returns their borders, and the added outputs."""
        borders, added = {}, {}
        for name, letterbox in self._rule.letterboxes.items():
            if name in inputs:
                count_rows(inputs)
                letterboxer = Letterboxer(ticket, letterbox, letterbox.backend)
                inputs[name], placed = await letterboxer.run_rows(inputs[name], name)
                paddings = np.array([each.paddings for each in placed])
                added[name + PLACEMENT_SUFFIX] = np.hstack([[each.scale for each in placed], paddings[..., 0]])
                borders[name] = paddings.min(axis=0).clip(0).tolist()  # What the canvas cut off is no border.
                if letterbox.return_mask:
                    added[name + MASK_SUFFIX] = await letterboxer.masks(placed, "bool")
                if (mask := self._rule.inputs[name].mask) and mask not in inputs:
                    inputs[mask] = await letterboxer.masks(placed, agreement.made_dtype(mask) or "int64")
        return borders, added
