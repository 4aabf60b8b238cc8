"""ModelInfer. A reply is typed if its request was, and if every output's type has a list; else it is raw."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from padserve.core.descriptor import Descriptor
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

_COPIES = 2
"""A reply is joined into one string of bytes, which gRPC copies."""


class _InferEncoder:
    def __init__(self, about: Mapping[str, str], call: InferCall, planned: Inference, was_typed: bool) -> None:
        self._facts, self._output, self._wanted = planned.facts, planned.output, list(call.wanted)
        tensors = {name: Descriptor(fact.dtype.name, fact.shape) for name, fact in planned.facts.items()}
        sent = {name: tensors.get(name, planned.output) for name in call.wanted}
        types = [(tensor.element.name, tensor.size) for tensor in sent.values()]
        self._is_typed = was_typed and _can_be_typed(types)
        if self._is_typed:
            self._head = messages.write("InferResponse", **about)
            size = sum([contents.writing_bytes(tensor.element.name, tensor.nbytes) for tensor in sent.values()])
        else:
            outputs = [inference.describe(name, tensor.dtype, tensor.shape) for name, tensor in sent.items()]
            self._head = messages.write("InferResponse", **about, outputs=outputs)
            size = sum([tensor.nbytes for tensor in sent.values()])
        self.encoding_bytes = _COPIES * size

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> bytes:
        if not self._is_typed:
            raw = [self._facts.get(name, outputs[0]) for name in self._wanted]
            return inference.with_raw("InferResponse", self._head, raw)
        output = np.frombuffer(outputs[0], self._output.element.numpy).reshape(self._output.shape)
        return inference.with_typed(self._head, {name: self._facts.get(name, output) for name in self._wanted})


def _can_be_typed(types_and_sizes: Sequence[tuple[str, int]]) -> bool:
    return all(dtype in contents.LISTS and size <= MAX_LIST_ELEMENTS for dtype, size in types_and_sizes)


def _about(envelope: Envelope) -> dict[str, str]:
    return {"model_name": envelope.head.model_name, "model_version": VERSION, "id": envelope.head.id}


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
    if not envelope.raw and _can_be_typed([(dtype_name(array), array.size) for array in outputs.values()]):
        size = sum([contents.writing_bytes(dtype_name(array), held_bytes(array)) for array in outputs.values()])
        write = partial(inference.with_typed, messages.write("InferResponse", **_about(envelope)), outputs)
    else:
        described = [inference.describe(name, dtype_name(array), array.shape) for name, array in outputs.items()]
        head, size = (
            messages.write("InferResponse", **_about(envelope), outputs=described),
            sum(map(held_bytes, outputs.values())),
        )
        write = partial(inference.with_raw, "InferResponse", head, list(outputs.values()))
    return await ticket.encode(_COPIES * size, write)


async def _decode(ticket: Ticket, envelope: Envelope) -> Decoded[bytes]:
    model: LocalModel = find_model(ticket.service, envelope.head.model_name, envelope.head.model_version or VERSION)
    request = await _read(ticket, envelope)
    tensors, wanted = request.tensors(NO_BODY, 0, input_names(model)), request.wanted(output_names(model))
    call = InferCall(request.id, tensors, request.parameters or {}, wanted)
    _, planned = await plan_inference(ticket, model, lambda: call)
    return Decoded(planned.job, _InferEncoder(_about(envelope), call, planned, not envelope.raw), [planned.payload])


async def infer(ticket: Ticket) -> bytes:
    envelope = inference.open_envelope("InferRequest", ticket.body)
    if gateway := find_gateway(ticket.service, envelope.head.model_name, envelope.head.model_version or VERSION):
        return await _forward(ticket, envelope, gateway)
    return await answer(ticket, ("grpc",), partial(_decode, ticket, envelope))
