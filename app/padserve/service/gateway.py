"""A gateway model at work: takes a request from any door, and gives it its rows of a batch's answer."""

import asyncio
import json
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from padserve.core.dtypes import DTYPES, Array
from padserve.errors import InvalidRequest, Overloaded, PadError, UpstreamFailed
from padserve.formats.arrays import held_bytes
from padserve.formats.inference import Signature, check_outputs
from padserve.formats.payloads import loading_bytes
from padserve.formats.schemas.requests import STRINGS, Tensor
from padserve.gateway.members import Forms, Member
from padserve.gateway.scheduler import Scheduler
from padserve.gateway.upstream import Upstream
from padserve.gateway.watch import Watch
from padserve.loading import load
from padserve.models.gateway import PLACEMENT_SUFFIX, GatewayModel
from padserve.service.forwarding import Forwarder, Seat
from padserve.service.inference import InferCall
from padserve.service.letterboxing import Boxing
from padserve.service.service import Service
from padserve.service.ticket import Ticket

_ENCODING_PARAMETERS = frozenset({"binary_data", "binary_data_output", "binary_data_size"})


def _connect(model: GatewayModel, budget_bytes: int) -> Upstream:
    table = model.definition.upstream
    if table.url.startswith("grpc:"):
        kind = partial(load("padserve.gateway.grpc").GrpcUpstream, budget_bytes=budget_bytes, timeout=table.timeout)
    else:
        kind = load("padserve.gateway.rest").RestUpstream
    return kind(table.url, table.model or model.name, table.api_key)  # type: ignore[no-any-return]


class Gateway:
    def __init__(self, service: Service, model: GatewayModel) -> None:
        self.model, self._service, self._definition = model, service, model.definition
        batch, upstream = model.definition.batch, model.definition.upstream
        self._upstream = _connect(model, service.budget.limit)
        self._watch = Watch(model, self._upstream)
        self._scheduler: Scheduler[Seat] = Scheduler(
            batch.most_rows, batch.max_wait_ms / 1000, upstream.concurrency, batch.sizes or ()
        )
        self._forwarder = Forwarder(service, model, self._upstream, self._watch, self._scheduler)
        self._patience = service.settings.queue_timeout + upstream.timeout + self._scheduler.max_wait
        self._forms: Forms | None = None
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | None = None
        self._tasks = {asyncio.create_task(self._watch.keep_probing())}

    async def infer(self, ticket: Ticket, call: InferCall, arrays: dict[str, Array] | None = None) -> dict[str, Array]:
        """The outputs, in C order. They are counted in the ticket's claim.

        A door that has the inputs as views of the body already gives them as `arrays`, in place of the call's tensors.
        """
        agreement = self._watch.current or await self._watch.describe()
        if agreement.fault:
            raise UpstreamFailed(agreement.fault)
        if (forms := self._forms) is None or forms.agreement is not agreement:
            forms = self._forms = Forms(self._definition, agreement, self._service.settings.max_output_bytes)
        if call.wanted and agreement.outputs:
            check_outputs(call.wanted, [*agreement.outputs, *self._definition.placements])
        inputs, held = (arrays, 0) if arrays else await _load(ticket, call.tensors)
        member, placements = await self._admit(ticket, call, forms, inputs, held)
        seat = Seat(member, ticket.claim, self._loop.create_future(), time.perf_counter())
        if self._scheduler.add(seat, seat.came):
            self._set_timer()
        try:
            outputs = await seat.answer | placements
        finally:
            self._scheduler.remove(seat)
            member.inputs = {}  # A batch that is still out must not keep them.
        ticket.claim.may_overdraw = True  # Batches may have filled the budget with rows, which only replies set free.
        check_outputs(call.wanted, outputs)
        return {name: outputs[name] for name in call.wanted} or outputs

    async def signatures(self) -> tuple[list[Signature], list[Signature]]:
        try:
            return (await self._watch.described()).signatures()
        except PadError as error:
            raise UpstreamFailed(error.message) from None

    @property
    def platform(self) -> str:
        return self._watch.agreement.metadata.platform if self._watch.agreement else ""

    async def is_ready(self) -> bool:
        return await self._watch.is_ready()

    async def only_input(self) -> tuple[str, list[int]]:
        """The name and shape of the input for a body that is one picture."""
        agreement = self._watch.current or await self._watch.describe()
        names = [
            name for name in agreement.inputs or self._definition.inputs if name not in self._definition.made_inputs
        ]
        if len(names) != 1:
            raise InvalidRequest(f"a picture as the body needs a model with one input, and this has {len(names)}")
        return names[0], [1, 1] if agreement.has_column_of(names[0]) else [1]

    def publish_gauges(self) -> None:
        for seat in self._scheduler.expire(time.perf_counter() - self._patience):
            seat.refuse(Overloaded(f"the upstream had no room for this request within {self._patience:g} s"))
        self._forwarder.metrics.set_gauges(self._watch.is_up, len(self._scheduler))

    async def close(self) -> None:
        self._watch.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._upstream.close()

    async def _admit(
        self, ticket: Ticket, call: InferCall, forms: Forms, inputs: dict[str, Array], held: int
    ) -> tuple[Member, dict[str, Array]]:
        """The request as the scheduler takes it, and the outputs that are known already.

        `held` is the memory that the inputs take outside the body.
        """
        placements, borders = {}, {}
        for name, table in self._definition.inputs.items() if self._definition.placements else ():
            if table.letterbox and name in inputs:
                forms.count_rows(inputs)
                boxing = Boxing(ticket, table.letterbox, table.letterbox.backend, held_bytes=held)
                inputs[name], placed = await boxing.of_rows(inputs[name], name)
                held, paddings = boxing.held_bytes, np.array([each.paddings for each in placed])
                placements[name + PLACEMENT_SUFFIX] = np.hstack([[each.scale for each in placed], paddings[..., 0]])
                borders[name] = paddings.min(axis=0).tolist()
        quantizations = {name: tensor.quantization for name, tensor in call.tensors.items() if tensor.quantization}
        form = forms.of(inputs, quantizations)
        for name, dtype in form.mask_dtypes.items():
            if name in inputs and inputs[name].dtype != (wanted := DTYPES[dtype].numpy):
                await ticket.reserve(
                    len(ticket.body) + held + inputs[name].size * wanted.itemsize, len(ticket.body) + held
                )
                inputs[name] = await ticket.compute(inputs[name].size // 16, partial(inputs[name].astype, wanted))
                held += inputs[name].nbytes
        ticket.claim.try_resize(len(ticket.body) + held)
        parameters = _passed_on(call.parameters)
        by_input = {name: passed for name, given in call.input_parameters.items() if (passed := _passed_on(given))}
        kind = (form.kind, json.dumps([parameters, by_input], sort_keys=True)) if parameters or by_input else form.kind
        wanted_outputs = self._upstream_outputs(call.wanted) if call.wanted else ()
        inputs |= form.made
        return Member(kind, form, inputs, quantizations, parameters, by_input, wanted_outputs, borders), placements

    def _upstream_outputs(self, wanted: Mapping[str, bool]) -> tuple[str, ...]:
        cuts = self._definition.outputs
        lengths = [length for name in wanted if name in cuts and (length := cuts[name].length)]
        return tuple(name for name in (*wanted, *lengths) if name not in self._definition.placements)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        due = self._scheduler.due
        self._timer = None if due is None else self._loop.call_later(due - time.perf_counter(), self._dispatch, due)

    def _dispatch(self, due: float) -> None:
        """The loop's timers count whole milliseconds, so this may be called a little before `due`."""
        while seats := self._scheduler.take(max(due, time.perf_counter())):
            task = asyncio.create_task(self._forward(seats))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._set_timer()

    async def _forward(self, seats: list[Seat]) -> None:
        await self._forwarder.forward(seats)
        self._scheduler.finish(time.perf_counter())
        self._dispatch(0)


async def _load(ticket: Ticket, tensors: Mapping[str, Tensor]) -> tuple[dict[str, Array], int]:
    """The arrays, and the memory that they take outside the body."""
    copied = [name for name, t in tensors.items() if t.dtype == STRINGS or (t.data and not t.data.is_in_place)]
    decoded = sum([t.data.held_bytes for name, t in tensors.items() if t.data and name not in copied])
    if not copied:
        return {name: tensor.array(name) for name, tensor in tensors.items()}, decoded
    arrays = await ticket.decode(lambda: {n: t.array(n) for n, t in tensors.items()}, loading_bytes(len(ticket.body)))
    return arrays, decoded + sum([held_bytes(arrays[name]) for name in copied])


def _passed_on(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if key not in _ENCODING_PARAMETERS}
