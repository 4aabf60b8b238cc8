"""ModelStreamInfer: each message passes through to the server that has its model, and the replies come back."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, cast

import grpc

from padserve.errors import InvalidRequest, NotFound, Overloaded, PadError, Timeout, UpstreamFailed
from padserve.formats.grpc import messages, wire
from padserve.formats.grpc.envelope import id_of, model_of, open_envelope, sequence_of
from padserve.gateway.upstreams.base import LostStepError, UndeliveredError
from padserve.gateway.upstreams.grpc import GrpcUpstream
from padserve.gateway.upstreams.passing import Destination, changed_by_file, no_progress
from padserve.gateway.upstreams.replicas import Replica
from padserve.server.grpc.call import Call
from padserve.server.grpc.intake import NoMessageError
from padserve.server.grpc.passing import admit, message_to_send, metadata_for, own_trailers, refusal_of
from padserve.server.grpc.statuses import UnimplementedError
from padserve.service.ticket import Ticket

_ERROR_MESSAGE, _INFER_RESPONSE = 1, 2
_START_OF_AN_ERROR = bytes([_ERROR_MESSAGE << 3 | 2])
"""Protobuf writes fields in the order of their numbers, and leaves out an empty one."""


async def stream_infer(call: Call) -> None:
    relay = _Relay(call)
    try:
        await asyncio.create_task(relay.run())  # A task group that fails leaves its own task marked as cancelled.
    except ExceptionGroup as group:
        error = group.exceptions[0]
        if relay.has_steps and isinstance(error, UpstreamFailed | Overloaded):
            raise LostStepError(error.message) from None
        raise error from None


class _UpstreamStream:
    """A stream may idle for ever, but not while the upstream owes a reply to a message, or to the stream's end."""

    def __init__(self, stream: Any, replica: Replica, patience: float) -> None:
        self.stream, self.replica, self.patience = stream, replica, patience
        self.deadline = asyncio.timeout(None)
        self._owed = 0
        self._is_closed = False

    async def write(self, message: bytes, patience: float) -> None:
        self._owed += 1
        self.patience = patience
        self.restart_clock()
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # The stream has ended, and its reader says how.
            await self.stream.write(message)
            self.restart_clock()

    async def close(self) -> None:
        self._is_closed = True
        self.restart_clock()
        await self.stream.done_writing()

    def note_reply(self) -> None:
        self._owed = max(self._owed - 1, 0)
        self._move_deadline(None)

    def restart_clock(self) -> None:
        is_waiting = self._owed or self._is_closed
        self._move_deadline(asyncio.get_running_loop().time() + self.patience if is_waiting else None)

    def _move_deadline(self, when: float | None) -> None:
        with suppress(RuntimeError):  # The stream has ended.
            self.deadline.reschedule(when)


class _Relay:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._streams: dict[Hashable, _UpstreamStream] = {}
        self._homes: dict[tuple[str, str], Replica] = {}
        """The replica that has each version of a model with no file. Any error reply empties this."""
        self._writing, self._is_ending = asyncio.Lock(), asyncio.Event()
        self._sending_headers, self._has_sent_headers = asyncio.Lock(), False
        self.has_steps = False
        """Whether it has sent on a step of a sequence."""

    async def run(self) -> None:
        """Once the client or an upstream has ended its side, the other upstreams finish what they have."""
        async with asyncio.TaskGroup() as self._tasks:
            sending = self._tasks.create_task(self._send_on())
            await self._is_ending.wait()
            sending.cancel()
            for stream in list(self._streams.values()):
                await stream.close()

    async def _send_on(self) -> None:
        call, last_size = self._call, None
        with suppress(NoMessageError):
            while True:
                with Ticket(call.service, call.request_id) as ticket:
                    await call.intake.read(ticket, call.context, last_size)
                    last_size = len(ticket.body)
                    call.received += last_size
                    await self._send_one(ticket)
                await self._send_headers()
        self._is_ending.set()

    async def _send_one(self, ticket: Ticket) -> None:
        """As in Triton, a message that is refused does not end the stream."""
        try:
            name, version = model_of(ticket.body)
            model = self._call.repository.get(name)
            to = await self._call.destination(model, name, version)
            if to is None:
                raise UnimplementedError(f"the model {name[:80]!r} has no grpc:// upstream to pass a stream on to")
            if model and model.changes(_shapes_of(ticket.body)):
                raise changed_by_file(name)
            admit(ticket, self._call.repository.share_of(to.model))
            message = await message_to_send(ticket, to if model else None)
        except (NotFound, InvalidRequest, Overloaded) as error:
            if isinstance(error, UnimplementedError) and not self._streams:
                raise
            reply = _error_reply(ticket.refuse(error), ticket.body)
            ticket.release()
            return await self._write(reply)
        sequence_id = sequence_of(ticket.body)
        stream = await self._stream_to(to, sequence_id)
        self.has_steps |= bool(sequence_id)
        await stream.write(message, to.timeout)

    async def _stream_to(self, to: Destination, sequence_id: object) -> _UpstreamStream:
        """Messages stay on a stream that is open, which keeps them in order."""
        replicas = to.candidates(sequence_id)
        if to.version and len(replicas) > 1 and not replicas[0].upstream.model:
            replicas = [await self._home_of(to, replicas)]
        for replica in [*(each for each in replicas if each.has(to.version)), replicas[0]]:
            if stream := self._streams.get(_server_of(replica)):
                return stream
        opened: asyncio.Future[_UpstreamStream] = asyncio.get_running_loop().create_future()
        self._tasks.create_task(self._open(replicas, to.timeout, opened))
        return await opened

    async def _home_of(self, to: Destination, replicas: list[Replica]) -> Replica:
        """No check lists the versions of a model with no file, and a stream's message cannot be sent on to another."""
        if home := self._homes.get((to.model, to.version)):
            return home
        for replica in replicas:
            if await cast(GrpcUpstream, replica.upstream).serves(to.model, to.version):
                self._homes[to.model, to.version] = replica
                return replica
        return replicas[0]

    async def _open(self, replicas: list[Replica], patience: float, opened: asyncio.Future[_UpstreamStream]) -> None:
        """Opens a stream to the first replica that can be reached, gives it to `opened`, and relays its replies."""
        for replica in replicas:
            if stream := self._streams.get(_server_of(replica)):
                return None if opened.cancelled() else opened.set_result(stream)
            try:
                with replica.in_use():
                    return await self._follow(replica, patience, opened)
            except UndeliveredError as error:
                if opened.done():
                    raise UpstreamFailed("the connection to the upstream broke") from None
                if replica is replicas[-1]:
                    raise error.fresh() from None

    async def _follow(self, replica: Replica, patience: float, opened: asyncio.Future[_UpstreamStream]) -> None:
        call, upstream = self._call, cast(GrpcUpstream, replica.upstream)
        try:
            async with upstream.passing_channels.using() as channel:
                method = channel.stream_stream(f"/{messages.SERVICE}/{call.method}")
                stream = method(metadata=metadata_for(call, upstream), timeout=call.context.time_remaining())
                own = _UpstreamStream(stream, replica, patience)
                try:
                    async with own.deadline:
                        await asyncio.wait_for(stream.wait_for_connection(), patience)
                        self._streams[_server_of(replica)] = own
                        if not opened.cancelled():
                            opened.set_result(own)
                            await self._send_back(own)
                finally:
                    stream.cancel()
        except TimeoutError:
            raise no_progress(own.patience) from None
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN):
                replica.note_failure()
            raise refusal_of(call, upstream, error) from None
        self._is_ending.set()

    async def _send_back(self, own: _UpstreamStream) -> None:
        upstream, budget = cast(GrpcUpstream, own.replica.upstream), self._call.service.budget
        while (reply := await own.stream.read()) is not grpc.aio.EOF:
            own.note_reply()
            if reply.startswith(_START_OF_AN_ERROR):
                own.replica.note_doubt()
                self._homes.clear()
            else:
                own.replica.note_success()
            upstream.heap.note_message(len(reply))
            with Ticket(self._call.service) as ticket:
                ticket.claim.count_in(self._call.repository.share_of(""))
                ticket.claim.may_overdraw = True  # It is here already, so it cannot wait for room either.
                if not ticket.try_reserve_just(2 * len(reply)):
                    raise Overloaded(f"the server is full: a reply does not fit its {budget.limit} bytes in flight")
                await self._write(reply)
            del reply
            own.restart_clock()
        self._call.trailers = own_trailers(await own.stream.trailing_metadata())

    async def _send_headers(self) -> None:
        """Sends the call's headers once, by themselves, and before the next read, which may be refused.

        gRPC loses a status that is sent while the headers are on their way, as they are with a reply that is stuck.
        """
        async with self._sending_headers:
            if not self._has_sent_headers:
                self._has_sent_headers = True
                with suppress(grpc.aio.BaseError):  # The client has left, as the next read or write shows.
                    await self._call.context.send_initial_metadata(())

    async def _write(self, reply: bytes) -> None:
        seconds = self._call.service.settings.stall_timeout
        try:
            async with self._writing, asyncio.timeout(seconds):
                await self._send_headers()
                await self._call.context.write(reply)
        except grpc.aio.BaseError:
            raise NoMessageError from None
        except TimeoutError:
            raise Timeout(f"the client did not read a reply within {seconds:g} s") from None


def _shapes_of(message: memoryview) -> dict[str, list[int]]:
    return {tensor.name: tensor.shape[:] for tensor in open_envelope("InferRequest", message).tensors}


def _server_of(replica: Replica) -> Hashable:
    """Models that are on one server, under one key, share a stream to it."""
    return replica.upstream.url, *cast(GrpcUpstream, replica.upstream).passing_channels.headers


def _error_reply(error: PadError, request: memoryview) -> bytes:
    """It has the request's `id`, by which a client tells which of its messages failed."""
    parts = wire.sized_field(_ERROR_MESSAGE, [error.message.encode(errors="replace")])
    with suppress(PadError):  # An id that is too long, or is not UTF-8, is left out.
        parts += wire.sized_field(_INFER_RESPONSE, [messages.write("InferResponse", id=id_of(request))])
    return b"".join(parts)
