"""ModelInfer. A reply is typed if its request was, and if every output's type has a list; else it is raw."""

from collections.abc import Mapping
from functools import partial

from padserve.core.dtypes import Array
from padserve.formats.arrays import dtype_name, held_bytes
from padserve.formats.grpc import contents, messages
from padserve.formats.grpc.envelope import (
    Envelope,
    describe,
    model_of,
    open_envelope,
    read_request,
    with_raw,
    with_typed,
)
from padserve.formats.heads import LONGEST_HEAD
from padserve.formats.open_inference import InferRequest, InferResult
from padserve.formats.payloads import MAX_LIST_ELEMENTS
from padserve.formats.schemas.requests import Tensor
from padserve.server.grpc.call import Call
from padserve.server.grpc.passing import pass_through
from padserve.server.known_calls import KnownCall, keep_call
from padserve.service.model import Model
from padserve.service.ticket import NO_BODY, Ticket


async def infer(ticket: Call) -> bytes:
    name, version = model_of(ticket.body)
    model = ticket.admit_to(name, is_counted=True)
    if not model and (to := await ticket.destination(None, name, version)):
        return await pass_through(ticket, to)
    envelope, ticket.copies_reply = open_envelope("InferRequest", ticket.body), True
    model = model or ticket.repository.find(name)
    headers = model.own_headers(ticket.context.invocation_metadata())
    key, head_size = (
        (model, envelope.key, len(ticket.body), *headers.items()),
        envelope.raw[0][0] if envelope.raw else 0,
    )
    known: KnownCall | None = ticket.service.known.get(key)
    if known and (inputs := known.layout.arrays(ticket.body, head_size)) is not None:
        call = known.call
    else:
        request = read_request(envelope)
        to = None if request.can_be_batched else await ticket.destination(model, name, version)
        if to and not model.changes(request.shapes):
            return await pass_through(ticket, to, is_renamed=True, sequence_id=request.sequence_id)
        request.refuse_extensions(has_upstream=bool(to))
        tensors = await _read_tensors(ticket, model, envelope, request)
        call, inputs = request.call(model.output_names, headers), await model.load(ticket, tensors)
        if envelope.raw and len(envelope.key[0]) <= LONGEST_HEAD and not to:
            keep_call(ticket.service, key, call, tensors, inputs, head_size)
    result = await model.infer(ticket, version, call, inputs)
    return await _reply(ticket, envelope, call.choose(result.outputs), result)


async def _read_tensors(ticket: Call, model: Model, envelope: Envelope, request: InferRequest) -> dict[str, Tensor]:
    fill = partial(envelope.fill, request.inputs, "inputs")
    filled = fill() if envelope.raw else await ticket.decode(fill, envelope.reading_bytes(request.inputs))
    return request.model_copy(update={"inputs": filled}).tensors(NO_BODY, 0, model.input_names)


async def _reply(ticket: Ticket, envelope: Envelope, outputs: Mapping[str, Array], result: InferResult) -> bytes:
    """Its bytes are joined in one copy. Typed contents are made in pieces first."""
    about = {"model_name": envelope.head.model_name, "model_version": result.version, "id": envelope.head.id}
    about["parameters"] = messages.carried_entries(result.parameters)
    described = [
        describe(name, array) | {"parameters": messages.carried_entries(result.output_parameters.get(name, {}))}
        for name, array in outputs.items()
    ]
    arrays = outputs.values()
    if not envelope.raw and all(dtype_name(a) in contents.LISTS and a.size <= MAX_LIST_ELEMENTS for a in arrays):
        nbytes = 2 * sum([contents.writing_bytes(dtype_name(array), held_bytes(array)) for array in arrays])
        return await ticket.encode(
            nbytes, partial(with_typed, messages.write("InferResponse", **about), described, arrays)
        )
    head = messages.write("InferResponse", **about, outputs=described)
    return await ticket.encode(sum(map(held_bytes, arrays)), partial(with_raw, "InferResponse", head, arrays))
