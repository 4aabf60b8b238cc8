"""An upstream that speaks Open Inference over gRPC."""

from functools import partial
from typing import Any
from urllib.parse import urlsplit

import grpc
import numpy as np

from padserve.core.dtypes import Array
from padserve.core.memory import as_bytes
from padserve.errors import PadError, UpstreamFailed
from padserve.formats.arrays import dtype_name, held_bytes
from padserve.formats.grpc import inference, messages
from padserve.formats.inference import InferInput, Signature
from padserve.formats.schemas.requests import STRINGS, Tensor
from padserve.gateway.upstream import Metadata, Question, RefusalError, Room, Upstream

_Code = grpc.StatusCode
_BLAMES_REQUEST = {
    **dict.fromkeys([_Code.INVALID_ARGUMENT, _Code.OUT_OF_RANGE], True),
    **dict.fromkeys([_Code.INTERNAL, _Code.UNKNOWN], False),
}
_NO_ANSWER = (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED)
_LONGEST_MESSAGE = 1000
_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.service_config_disable_resolution": 1,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.max_receive_message_length": messages.MAX_MESSAGE_BYTES,
    "grpc.max_send_message_length": messages.MAX_MESSAGE_BYTES,
}


class GrpcUpstream(Upstream):
    def __init__(self, url: str, model: str, api_key: str | None) -> None:
        self._target, self._model, self._key = f"dns:///{urlsplit(url).netloc}", model, api_key
        self._headers = (("authorization", f"Bearer {api_key}"),) if api_key else None
        self._channel: Any = None
        self._reply_bytes_per_byte = 0.0
        """What the last reply was to its request."""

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
            if error.code() in _NO_ANSWER:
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
        guess = int(size * self._reply_bytes_per_byte)
        await room.claim_more(max(2 * size, guess))
        try:
            reply = await self._call("ModelInfer", await room.compute(size // 8, partial(self._request, question)))
        except grpc.RpcError as error:
            if error.code() in _BLAMES_REQUEST:
                raise RefusalError(self._said(error), _BLAMES_REQUEST[error.code()]) from None
            raise self._failure(error) from None
        claimed = max(2 * size, guess)
        try:
            envelope = inference.open_envelope("InferResponse", memoryview(reply))
            outputs = [InferInput.parse(each) for each in envelope.describe()]
        except PadError as error:
            raise _unusable(error) from None
        reading = envelope.reading_bytes(outputs)
        if (more := len(reply) + reading - claimed) > 0:
            await room.claim_more(more)
        self._reply_bytes_per_byte = min(len(reply) / size, self._reply_bytes_per_byte * 2 + 1)
        return await room.compute(reading, partial(_arrays, envelope, outputs))

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close()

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
        return inference.with_raw("InferRequest", head, list(question.inputs.values()))

    async def _call(self, method: str, request: bytes) -> bytes:
        # After a failure to connect, a channel refuses calls until its backoff ends, and keeps the addresses that it
        # found. A new one tries at once. The old one has no call under way, or none that could still succeed.
        if self._channel is None or self._channel.get_state() == grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            self._channel = grpc.aio.insecure_channel(self._target, list(_OPTIONS.items()))
        call = self._channel.unary_unary(f"/{messages.SERVICE}/{method}")
        return await call(request, metadata=self._headers)  # type: ignore[no-any-return]

    def _said(self, error: Any) -> str:
        text = str(error.details() or error.code().name)
        return (text.replace(self._key, "***") if self._key else text)[:_LONGEST_MESSAGE]

    def _failure(self, error: Any) -> UpstreamFailed:
        """gRPC's own words for a lost connection name the upstream's address, which is not for clients."""
        if error.code() == _Code.UNAVAILABLE:
            return UpstreamFailed("the upstream cannot be reached, or is unavailable")
        return UpstreamFailed(f"the upstream answered {error.code().name}: {self._said(error)}")


def _unusable(error: PadError) -> UpstreamFailed:
    return UpstreamFailed(f"the upstream's reply is unusable: {error.message}")


def _arrays(envelope: inference.Envelope, outputs: list[InferInput]) -> dict[str, Array]:
    try:
        arrays = {output.name: _array(output) for output in envelope.fill(outputs, "outputs")}
    except PadError as error:
        raise _unusable(error) from None
    if len(arrays) < len(outputs):
        raise UpstreamFailed("the upstream's reply names an output twice")
    return arrays


def _array(output: InferInput) -> Array:
    tensor = Tensor.model_construct(dtype=output.datatype, shape=output.shape, data=output.data)
    if output.datatype == STRINGS:
        return tensor.strings(output.name)
    found = tensor.resolve(output.name)
    return np.reshape(as_bytes(output.data.load(found)).view(found.element.numpy), found.shape)
