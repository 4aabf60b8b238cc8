"""An upstream that speaks Open Inference over gRPC."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import grpc

from padserve.core.dtypes import Array
from padserve.errors import PadError, TooLarge, UpstreamFailed, UpstreamTimeout
from padserve.formats.arrays import held_bytes
from padserve.formats.grpc import messages
from padserve.formats.grpc.envelope import Envelope, describe, open_envelope, with_raw
from padserve.formats.grpc.heap import Heap
from padserve.formats.infer_bodies import check_reply_outputs
from padserve.formats.open_inference import InferCall, InferInput, Signature
from padserve.formats.schemas.requests import Tensor
from padserve.gateway.rule import UpstreamTable
from padserve.gateway.upstreams.base import REPLY, BadRequestError, Metadata, ModelError, Upstream
from padserve.gateway.upstreams.grpc_channels import NO_ANSWER, Channels
from padserve.service.ticket import Ticket

_Code = grpc.StatusCode
_REFUSALS = {
    **dict.fromkeys([_Code.INVALID_ARGUMENT, _Code.OUT_OF_RANGE, _Code.FAILED_PRECONDITION], BadRequestError),
    **dict.fromkeys([_Code.INTERNAL, _Code.UNKNOWN, _Code.RESOURCE_EXHAUSTED], ModelError),
}
_REPLY_COPIES = 3
"""As a reply is handed over it exists in gRPC's buffers, in pieces, and whole."""
_PAST_OUR_LIMIT = "CLIENT: Received message larger than max"


class GrpcUpstream(Upstream):
    def __init__(self, table: UpstreamTable, model: str, budget_bytes: int) -> None:
        self._model, self._key = model, table.api_key
        self._headers = (("authorization", f"Bearer {self._key}"),) if self._key else None
        self._largest_reply = min(budget_bytes // _REPLY_COPIES, messages.MAX_MESSAGE_BYTES)
        self._heap = Heap(budget_bytes)
        self._channels = Channels(urlsplit(table.url).netloc, table.timeout, self._largest_reply)
        self._last_request_bytes, self._last_reply_bytes = 1, 0

    async def is_ready(self) -> bool:
        try:
            reply = await self._call("ModelReady", messages.write("Model", name=self._model))
            return bool(messages.read("Answer", reply).is_so)
        except (grpc.RpcError, PadError):
            return False

    async def metadata(self) -> Metadata:
        try:
            found = messages.read(
                "ModelMetadata", await self._call("ModelMetadata", messages.write("Model", name=self._model))
            )
        except grpc.RpcError as error:
            if error.code() in NO_ANSWER:
                raise self._failure(error) from None
            raise ModelError(self._said(error)) from None
        except PadError as error:
            raise ModelError(error.message) from None
        inputs, outputs = (
            [Signature(each.name, each.datatype, each.shape[:]) for each in group]
            for group in (found.inputs, found.outputs)
        )
        return Metadata(found.platform, inputs, outputs)

    async def infer(self, ticket: Ticket, call: InferCall, inputs: Mapping[str, Array]) -> dict[str, Array]:
        # gRPC copies what it sends, and tells a reply's size only once it holds it. So room is reserved by a guess.
        size = 1 + sum(map(held_bytes, inputs.values()))
        guess = self._last_reply_bytes * min(size, self._last_request_bytes) // self._last_request_bytes
        await ticket.reserve(max(2 * size, min(_REPLY_COPIES * guess, 2 * self._largest_reply)), "the batch")
        ticket.service.buffers.make_room(2 * size)
        try:
            reply = await self._call("ModelInfer", await ticket.copy(size, partial(self._request, call, inputs)))
        except grpc.RpcError as error:
            if _PAST_OUR_LIMIT in (error.details() or ""):
                raise TooLarge(f"{REPLY} is past the limit of {self._largest_reply} bytes") from None
            if error.code() in _REFUSALS:
                raise _REFUSALS[error.code()](self._said(error)) from None
            raise self._failure(error) from None
        self._last_request_bytes, self._last_reply_bytes = size, len(reply)
        self._heap.note_message(len(reply))
        with _as_the_upstreams_fault():
            envelope = open_envelope("InferResponse", memoryview(reply))
            outputs = [InferInput.parse(each) for each in envelope.describe()]
        reading = envelope.reading_bytes(outputs)
        await ticket.hold(len(reply) + reading, REPLY)
        ticket.unreserve()
        return await ticket.compute(reading, partial(_arrays, envelope, outputs))

    async def close(self) -> None:
        await self._channels.close()

    def _request(self, call: InferCall, inputs: Mapping[str, Array]) -> bytes:
        try:
            tensors = [
                describe(name, array) | {"parameters": messages.parameter_entries(call.input_parameters.get(name, {}))}
                for name, array in inputs.items()
            ]
            parameters = messages.parameter_entries(call.parameters)
        except PadError as error:
            raise BadRequestError(error.message) from None
        outputs = [{"name": name} for name in call.wanted]
        head = messages.write(
            "InferRequest", model_name=self._model, parameters=parameters, inputs=tensors, outputs=outputs
        )
        return with_raw("InferRequest", head, inputs.values())

    async def _call(self, method: str, request: bytes) -> bytes:
        return await self._channels.call(f"/{messages.SERVICE}/{method}", request, self._headers)

    def _said(self, error: Any) -> str:
        return self._quoted(str(error.details() or error.code().name))

    def _failure(self, error: Any) -> PadError:
        """gRPC's own words for a lost connection name the upstream's address, which is not for clients."""
        if error.code() == _Code.UNAVAILABLE:
            return UpstreamFailed("the upstream cannot be reached, or is unavailable")
        if error.code() == _Code.DEADLINE_EXCEEDED:
            return UpstreamTimeout("the upstream did not reply in time")
        return UpstreamFailed(f"the upstream answered {error.code().name}: {self._said(error)}")


@contextmanager
def _as_the_upstreams_fault() -> Iterator[None]:
    try:
        yield
    except PadError as error:
        raise UpstreamFailed(f"the upstream's reply cannot be read: {error.message}") from None


def _arrays(envelope: Envelope, outputs: list[InferInput]) -> dict[str, Array]:
    with _as_the_upstreams_fault():
        check_reply_outputs(outputs)
        return {
            each.name: Tensor.model_construct(dtype=each.datatype, shape=each.shape, data=each.data).array(each.name)
            for each in envelope.fill(outputs, "outputs")
        }
