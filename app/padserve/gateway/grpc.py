"""An upstream that speaks Open Inference over gRPC."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import grpc

from padserve.core.dtypes import Array
from padserve.errors import MalformedBody, PadError, TooLarge, UpstreamFailed, UpstreamTimeout
from padserve.formats.arrays import dtype_name, held_bytes
from padserve.formats.grpc import inference, messages
from padserve.formats.grpc.heap import Heap
from padserve.formats.inference import InferInput, Signature
from padserve.formats.schemas.requests import Tensor
from padserve.gateway.grpc_channels import NO_ANSWER, Channels
from padserve.gateway.upstream import Metadata, Question, RefusalError, Room, Upstream

_Code = grpc.StatusCode
_BLAMES_REQUEST = {
    **dict.fromkeys([_Code.INVALID_ARGUMENT, _Code.OUT_OF_RANGE, _Code.FAILED_PRECONDITION], True),
    **dict.fromkeys([_Code.INTERNAL, _Code.UNKNOWN, _Code.RESOURCE_EXHAUSTED], False),
}
_LONGEST_MESSAGE = 1000
_REPLY_COPIES = 3
"""As a reply is handed over it exists in gRPC's buffers, in pieces, and whole."""
_PAST_OUR_LIMIT = "CLIENT: Received message larger than max"


class GrpcUpstream(Upstream):
    def __init__(self, url: str, model: str, api_key: str | None, budget_bytes: int, timeout: float) -> None:
        self._model, self._key = model, api_key
        self._headers = (("authorization", f"Bearer {api_key}"),) if api_key else None
        self._largest_reply = min(budget_bytes // _REPLY_COPIES, messages.MAX_MESSAGE_BYTES)
        self._heap = Heap(budget_bytes)
        self._channels = Channels(urlsplit(url).netloc, timeout, self._largest_reply)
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
            raise RefusalError(self._said(error), blames_request=False) from None
        except PadError as error:
            raise RefusalError(error.message, blames_request=False) from None
        inputs, outputs = (
            [Signature(each.name, each.datatype, each.shape[:]) for each in group]
            for group in (found.inputs, found.outputs)
        )
        return Metadata(found.platform, inputs, outputs)

    async def infer(self, question: Question, room: Room) -> dict[str, Array]:
        # gRPC copies what it sends, and tells a reply's size only once it holds it. So that is claimed by a guess.
        size = 1 + sum(map(held_bytes, question.inputs.values()))
        guess = self._last_reply_bytes * min(size, self._last_request_bytes) // self._last_request_bytes
        await room.claim_more(claimed := max(2 * size, min(_REPLY_COPIES * guess, 2 * self._largest_reply)))
        try:
            reply = await self._call("ModelInfer", await room.compute(size // 8, partial(self._request, question)))
        except grpc.RpcError as error:
            if _PAST_OUR_LIMIT in (error.details() or ""):
                raise TooLarge(f"the upstream's reply is past the limit of {self._largest_reply} bytes") from None
            if error.code() in _BLAMES_REQUEST:
                raise RefusalError(self._said(error), _BLAMES_REQUEST[error.code()]) from None
            raise self._failure(error) from None
        self._last_request_bytes, self._last_reply_bytes = size, len(reply)
        self._heap.note_message(len(reply))
        with _as_the_upstreams_fault():
            envelope = inference.open_envelope("InferResponse", memoryview(reply))
            outputs = [InferInput.parse(each) for each in envelope.describe()]
        reading = envelope.reading_bytes(outputs)
        await room.claim_more(len(reply) + reading - claimed)  # Less than 0 gives back what gRPC's copies took.
        return await room.compute(reading, partial(_arrays, envelope, outputs))

    async def close(self) -> None:
        await self._channels.close()

    def _request(self, question: Question) -> bytes:
        try:
            inputs = [
                {
                    **inference.describe(name, dtype_name(array), array.shape),
                    "parameters": messages.parameter_entries(question.input_parameters.get(name, {})),
                }
                for name, array in question.inputs.items()
            ]
            parameters = messages.parameter_entries(question.parameters)
        except PadError as error:
            raise RefusalError(error.message, blames_request=True) from None
        outputs = [{"name": name} for name in question.outputs]
        head = messages.write(
            "InferRequest", model_name=self._model, parameters=parameters, inputs=inputs, outputs=outputs
        )
        return inference.with_raw("InferRequest", head, question.inputs.values())

    async def _call(self, method: str, request: bytes) -> bytes:
        return await self._channels.call(f"/{messages.SERVICE}/{method}", request, self._headers)

    def _said(self, error: Any) -> str:
        text = str(error.details() or error.code().name)
        return (text.replace(self._key, "***") if self._key else text)[:_LONGEST_MESSAGE]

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


def _arrays(envelope: inference.Envelope, outputs: list[InferInput]) -> dict[str, Array]:
    with _as_the_upstreams_fault():
        if not outputs or len({output.name for output in outputs}) < len(outputs):
            raise MalformedBody("it has no outputs, or names one twice")
        if any(-1 in output.shape for output in outputs):
            raise MalformedBody("an output's shape has an open length")
        return {
            each.name: Tensor.model_construct(dtype=each.datatype, shape=each.shape, data=each.data).array(each.name)
            for each in envelope.fill(outputs, "outputs")
        }
