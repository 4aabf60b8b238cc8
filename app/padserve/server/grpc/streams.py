"""ModelStreamInfer: each message passes through to the server that has its model, and the replies come back."""

import asyncio
from typing import Any, cast

import grpc

from padserve.errors import NotFound
from padserve.formats.grpc import messages, wire
from padserve.formats.grpc.envelope import model_of
from padserve.gateway.upstreams.base import REPLY
from padserve.gateway.upstreams.grpc import GrpcUpstream
from padserve.gateway.upstreams.passing import Destination, passing_to
from padserve.server.grpc.call import Call
from padserve.server.grpc.passing import headers_for, renamed, status_of
from padserve.server.grpc.statuses import UnimplementedError
from padserve.service.ticket import Ticket

_ERROR_MESSAGE = 1


async def stream_infer(call: Call) -> None:
    try:
        async with asyncio.TaskGroup() as tasks:
            await _Relay(call, tasks).send_on()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


class _Relay:
    """A stream may idle for long, so it takes no turn at the intake. Each message is counted once it is here."""

    def __init__(self, call: Call, tasks: asyncio.TaskGroup) -> None:
        self._call, self._tasks = call, tasks
        self._streams: dict[tuple[str, ...], Any] = {}
        """One for each set of replicas. It stays with one of them, as a sequence must."""
        self._writing = asyncio.Lock()

    async def send_on(self) -> None:
        while (message := await self._call.context.read()) is not grpc.aio.EOF:
            self._call.service.check_body(len(message))
            self._call.received += len(message)
            with self._ticket() as ticket:
                await ticket.hold(3 * len(message))
                await self._send_one(message)
            del message
        for stream in self._streams.values():
            await stream.done_writing()

    async def _send_one(self, message: bytes) -> None:
        name, version = model_of(memoryview(message))
        model = self._call.repository.get(name)
        try:
            to = await self._call.destination(model, name, version)
        except NotFound as error:
            return await self._refuse_message(error.message)
        if to is None and not self._streams:
            raise UnimplementedError("padserve passes streams on to a grpc:// upstream, and has none for this model")
        if to is None:
            return await self._refuse_message(f"the model {name[:80]!r} has no grpc:// upstream to pass a stream on to")
        stream = await self._stream_to(to)
        try:
            await stream.write(renamed(message, to) if model else message)
        except (grpc.RpcError, asyncio.InvalidStateError):
            await asyncio.Event().wait()  # The stream has ended, and its reader is about to say how.

    async def _refuse_message(self, sentence: str) -> None:
        """As Triton does, this fails the message and not the stream."""
        await self._write(b"".join(wire.sized_field(_ERROR_MESSAGE, [sentence.encode(errors="replace")])))

    async def _stream_to(self, to: Destination) -> Any:
        key = tuple(replica.upstream.url for replica in to.replicas)
        if key not in self._streams:
            opened = asyncio.get_running_loop().create_future()
            self._tasks.create_task(self._send_back(to, opened))
            self._streams[key] = await opened
        return self._streams[key]

    async def _send_back(self, to: Destination, opened: asyncio.Future[Any]) -> None:
        call = self._call
        try:
            with passing_to(to.candidates()[0]) as passed:
                upstream = cast(GrpcUpstream, passed)
                async with upstream.channels.using() as channel:
                    method = channel.stream_stream(f"/{messages.SERVICE}/{call.method}")
                    stream = method(metadata=headers_for(call, upstream), timeout=call.context.time_remaining())
                    opened.set_result(stream)
                    await self._read_replies(stream)
        except grpc.RpcError as error:
            raise status_of(call, error) from None

    async def _read_replies(self, stream: Any) -> None:
        try:
            while (reply := await stream.read()) is not grpc.aio.EOF:
                with self._ticket() as ticket:
                    await ticket.hold(2 * len(reply), REPLY)
                    await self._write(reply)
                del reply
        finally:
            stream.cancel()

    async def _write(self, reply: bytes) -> None:
        async with self._writing:
            await self._call.context.write(reply)

    def _ticket(self) -> Ticket:
        ticket = Ticket(self._call.service)
        ticket.claim.count_in(self._call.repository.passing_share)
        return ticket
