"""ModelInfer. A reply is typed if its request was, and if every output's type has a list; else it is raw."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from padserve.core.dtypes import Array
from padserve.formats.arrays import dtype_name, held_bytes
from padserve.formats.grpc import contents, inference, messages
from padserve.formats.grpc.inference import Envelope
from padserve.formats.inference import InferRequest
from padserve.formats.payloads import MAX_LIST_ELEMENTS
from padserve.service.execution import answer
from padserve.service.inference import (
    VERSION,
    InferCall,
    Inference,
    LocalModel,
    find_gateway,
    find_model,
    input_names,
    output_names,
    plan_inference,
)
from padserve.service.jobs import Decoded
from padserve.service.ticket import NO_BODY, Ticket

if TYPE_CHECKING:
    from padserve.service.gateway import Gateway


class _Writer:
    """A reply's bytes are joined in one copy. Typed contents are made in pieces first."""

    def __init__(self, envelope: Envelope, outputs: Mapping[str, tuple[str, Sequence[int], int]]) -> None:
        """`outputs` has the dtype, the shape and the bytes of each."""
        about = {"model_name": envelope.head.model_name, "model_version": VERSION, "id": envelope.head.id}
        self._is_typed = not envelope.raw and all(
            dtype in contents.LISTS and math.prod(shape) <= MAX_LIST_ELEMENTS for dtype, shape, _ in outputs.values()
        )
        if self._is_typed:
            self.nbytes = 2 * sum([contents.writing_bytes(dtype, nbytes) for dtype, _, nbytes in outputs.values()])
        else:
            self.nbytes = sum([nbytes for _, _, nbytes in outputs.values()])
            about["outputs"] = [inference.describe(name, dtype, shape) for name, (dtype, shape, _) in outputs.items()]
        self._head = messages.write("InferResponse", **about)

    def write(self, outputs: Mapping[str, Array]) -> bytes:
        if self._is_typed:
            return inference.with_typed(self._head, outputs)
        return inference.with_raw("InferResponse", self._head, outputs.values())


def _outline(arrays: Mapping[str, Array]) -> dict[str, tuple[str, Sequence[int], int]]:
    return {name: (dtype_name(array), array.shape, held_bytes(array)) for name, array in arrays.items()}


class _InferEncoder:
    def __init__(self, envelope: Envelope, call: InferCall, planned: Inference) -> None:
        self._facts, self._output, self._wanted = planned.facts, planned.output, list(call.wanted)
        output = planned.output
        outline = _outline(planned.facts) | {"output": (output.element.name, output.shape, output.nbytes)}
        self._writer = _Writer(envelope, {name: outline[name] for name in call.wanted})
        self.encoding_bytes = self._writer.nbytes

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> bytes:
        output = np.ndarray(self._output.shape, self._output.element.numpy, outputs[0])
        return self._writer.write({name: self._facts.get(name, output) for name in self._wanted})


async def _read(ticket: Ticket, envelope: Envelope) -> InferRequest:
    request = inference.read_request(envelope)
    fill = partial(envelope.fill, request.inputs, "inputs")
    inputs = fill() if envelope.raw else await ticket.decode(fill, envelope.reading_bytes(request.inputs))
    return request.model_copy(update={"inputs": inputs})


async def _forward(ticket: Ticket, envelope: Envelope, gateway: "Gateway") -> bytes:
    request = await _read(ticket, envelope)
    by_input = {given.name: given.parameters for given in request.inputs if given.parameters}
    tensors = request.tensors(NO_BODY, 0, None)
    outputs = await gateway.infer(
        ticket, InferCall(request.id, tensors, request.parameters or {}, request.wanted(None), by_input)
    )
    writer = _Writer(envelope, _outline(outputs))
    return await ticket.encode(writer.nbytes, partial(writer.write, outputs))


async def _decode(ticket: Ticket) -> Decoded[bytes]:
    envelope = inference.open_envelope("InferRequest", ticket.body)
    model: LocalModel = find_model(ticket.service, envelope.head.model_name, envelope.head.model_version or VERSION)
    request = await _read(ticket, envelope)
    tensors, wanted = request.tensors(NO_BODY, 0, input_names(model)), request.wanted(output_names(model))
    call = InferCall(request.id, tensors, request.parameters or {}, wanted)
    _, planned = await plan_inference(ticket, model, lambda: call)
    return Decoded(planned.job, _InferEncoder(envelope, call, planned), [planned.payload])


async def infer(ticket: Ticket) -> bytes:
    if ticket.service.gateways:  # Otherwise a request that repeats need not be opened at all.
        envelope = inference.open_envelope("InferRequest", ticket.body)
        if gateway := find_gateway(ticket.service, envelope.head.model_name, envelope.head.model_version or VERSION):
            return await _forward(ticket, envelope, gateway)
    return await answer(ticket, ("grpc",), partial(_decode, ticket))
