"""An upstream that speaks Open Inference over gRPC."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc

from padserve.core.dtypes import Array
from padserve.core.heap import Heap
from padserve.errors import MalformedBody, PadError, TooLarge, UpstreamFailed, UpstreamTimeout
from padserve.formats.arrays import held_bytes
from padserve.formats.descriptions import Description
from padserve.formats.grpc import messages
from padserve.formats.grpc.configs import read_config
from padserve.formats.grpc.envelope import Envelope, describe, open_envelope, with_raw
from padserve.formats.infer_bodies import check_reply_outputs, reply_of
from padserve.formats.open_inference import InferCall, InferInput, InferResult, Signature
from padserve.formats.schemas.requests import Tensor
from padserve.gateway.tables import UpstreamTable
from padserve.gateway.upstreams.base import REPLY, BadRequestError, BusyError, ModelError, NotFoundError, Upstream
from padserve.gateway.upstreams.grpc_channels import Channels, Headers
from padserve.gateway.upstreams.headers import for_grpc
from padserve.service.ticket import Ticket

_Code = grpc.StatusCode
_REFUSALS: dict[Any, type[PadError]] = {
    **dict.fromkeys([_Code.INVALID_ARGUMENT, _Code.OUT_OF_RANGE, _Code.FAILED_PRECONDITION], BadRequestError),
    _Code.NOT_FOUND: NotFoundError,
}
_REPLY_COPIES = 3
"""As a reply is handed over it exists in gRPC's buffers, in pieces, and whole."""
_NARROW_WINDOW = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1 << 16))
"""Left to itself, gRPC takes in megabytes of a stream's replies that nobody has asked for yet."""
_PAST_OUR_LIMIT = "CLIENT: Received message larger than max"


class GrpcUpstream(Upstream):
    def __init__(self, url: str, model: str | None, key: str | None, table: UpstreamTable, budget_bytes: int) -> None:
        super().__init__(url, model, key, table)
        self.largest_reply = min(budget_bytes // _REPLY_COPIES, messages.MAX_MESSAGE_BYTES)
        self.heap, self.channels = Heap(budget_bytes), Channels(url, key, table.ca_file, self.largest_reply)
        self.passing_channels = Channels(url, key, table.ca_file, self.largest_reply, _NARROW_WINDOW)
        self._last_request_bytes, self._last_reply_bytes = 1, 0

    async def is_ready(self, version: str) -> bool:
        try:
            reply = await (self._ask("ModelReady", version) if self.model else self._call("ServerReady", b""))
            return bool(messages.read("Answer", reply).is_so)
        except (grpc.RpcError, MalformedBody):
            return False

    async def serves(self, model: str, version: str) -> bool:
        """For a model that passes through. A server that does not say is taken to."""
        try:
            reply = await self._call("ModelReady", messages.write("Model", name=model, version=version))
            return bool(messages.read("Answer", reply).is_so)
        except grpc.RpcError as error:
            return bool(error.code() == _Code.UNIMPLEMENTED)
        except MalformedBody:
            return True

    async def versions(self) -> Sequence[str]:
        try:
            return list(messages.read("ModelMetadata", await self._ask("ModelMetadata", "")).versions)
        except (grpc.RpcError, MalformedBody):
            return ()

    async def index(self) -> list[str]:
        try:
            return [each.name for each in messages.read("Index", await self._call("RepositoryIndex", b"")).models]
        except grpc.RpcError as error:
            raise ModelError(self._said(error)) from None

    async def metadata(self, version: str) -> Description:
        try:
            found = messages.read("ModelMetadata", await self._ask("ModelMetadata", version))
        except grpc.RpcError as error:
            if error.code() in (_Code.DEADLINE_EXCEEDED, _Code.CANCELLED):
                raise self._failure(error) from None
            raise ModelError(self._said(error)) from None
        except MalformedBody as error:
            raise ModelError(error.message) from None
        try:
            config = read_config(message := await self._ask("ModelConfig", version))
        except (grpc.RpcError, MalformedBody):
            config, message = {}, b""
        return Description(
            inputs=[Signature(each.name, each.datatype, each.shape[:]) for each in found.inputs],
            outputs=[Signature(each.name, each.datatype, each.shape[:]) for each in found.outputs],
            platform=found.platform,
            versions=found.versions[:],
            max_batch_size=max(config.get("max_batch_size", 0), 0),
            upstream_config=config,
            upstream_config_message=message,
        )

    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: Mapping[str, Array]) -> InferResult:
        headers = for_grpc(pair for pair in call.headers.items() if pair[0] != "authorization")
        if ticket.traceparent:
            headers.append(("traceparent", ticket.traceparent))
        # gRPC copies what it sends, and tells a reply's size only once it holds it. So room is reserved by a guess.
        size = 1 + sum(map(held_bytes, inputs.values()))
        guess = self._last_reply_bytes * min(size, self._last_request_bytes) // self._last_request_bytes
        await ticket.reserve(max(2 * size, min(_REPLY_COPIES * guess, 2 * self.largest_reply)), "the batch")
        ticket.service.buffers.make_room(2 * size)
        try:
            write = partial(self._request, version, call, inputs)
            reply = await self._call("ModelInfer", await ticket.copy(size, write), headers)
        except grpc.RpcError as error:
            if self.is_past_our_limit(error):
                raise TooLarge(f"{REPLY} is past the limit of {self.largest_reply} bytes") from None
            raise self._failure(error) from None
        self._last_request_bytes, self._last_reply_bytes = size, len(reply)
        self.heap.note_message(len(reply))
        with _as_the_upstreams_fault():
            envelope = open_envelope("InferResponse", memoryview(reply))
            outputs = [InferInput.parse(each) for each in envelope.describe()]
        reading = envelope.reading_bytes(outputs)
        await ticket.hold(len(reply) + reading, REPLY)
        ticket.unreserve()
        about = reply_of(envelope.head.model_version, messages.read_parameters(envelope.head.parameters), outputs)
        return about._replace(outputs=await ticket.compute(reading, partial(_arrays, envelope, outputs)))

    def is_past_our_limit(self, error: Any) -> bool:
        return _PAST_OUR_LIMIT in (error.details() or "")

    def keep_connections(self, may_keep: bool) -> None:
        if not may_keep:
            self.channels.let_go()
            self.passing_channels.let_go()

    async def close(self) -> None:
        await self.channels.close()
        await self.passing_channels.close()

    def _request(self, version: str, call: InferCall, inputs: Mapping[str, Array]) -> bytes:
        try:
            tensors = [
                describe(name, array) | {"parameters": messages.parameter_entries(call.input_parameters.get(name, {}))}
                for name, array in inputs.items()
            ]
            outputs = [
                {"name": name, "parameters": messages.parameter_entries(call.output_parameters.get(name, {}))}
                for name in call.wanted
            ]
            parameters = messages.parameter_entries(call.parameters)
        except PadError as error:
            raise BadRequestError(error.message) from None
        head = messages.write(
            "InferRequest",
            model_name=self.model,
            model_version=version,
            id=call.batch_id,
            parameters=parameters,
            inputs=tensors,
            outputs=outputs,
        )
        return with_raw("InferRequest", head, inputs.values())

    async def _ask(self, method: str, version: str) -> bytes:
        return await self._call(method, messages.write("Model", name=self.model, version=version))

    async def _call(self, method: str, request: bytes, headers: Headers = ()) -> bytes:
        return await self.channels.call(method, request, headers, self.timeout)

    def _said(self, error: Any) -> str:
        return self._quoted(str(error.details() or error.code().name))

    def _failure(self, error: Any) -> PadError:
        if error.code() == _Code.DEADLINE_EXCEEDED:
            return UpstreamTimeout("the upstream did not reply in time")
        if error.code() == _Code.UNAVAILABLE:
            return BusyError("the upstream answered UNAVAILABLE: it is full, or not ready")
        if error.code() == _Code.UNAUTHENTICATED:
            return UpstreamFailed("the upstream answered UNAUTHENTICATED: it refuses padserve's key, or needs one")
        return _REFUSALS.get(error.code(), ModelError)(self._said(error))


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
