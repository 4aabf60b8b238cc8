"""Calls to one gRPC server, on a channel that is replaced whenever it gives no answer.

The old one would refuse calls until its backoff ends, or go on waiting on a connection whose other end has vanished.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import grpc

from padserve.formats.grpc.messages import MAX_MESSAGE_BYTES

NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]


class Channels:
    def __init__(self, address: str, timeout: float, largest_reply: int) -> None:
        self._target, self._timeout = f"dns:///{address}", timeout
        self._options = [*_OPTIONS, ("grpc.max_receive_message_length", largest_reply)]
        self._current: Any = None
        self._under_way: dict[asyncio.Task[bytes], Any] = {}
        """Each call, with its channel."""

    async def call(self, path: str, request: bytes, headers: Sequence[tuple[str, str]] | None) -> bytes:
        """A call that is given up runs on to its deadline. Were it cancelled, gRPC would leak a reply just received."""
        channel = self._current = self._current or grpc.aio.insecure_channel(self._target, self._options)
        call = channel.unary_unary(path)(request, metadata=headers, timeout=self._timeout)
        self._under_way[task := asyncio.create_task(self._finish(call, channel))] = channel
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.shield(task)
        finally:
            if task in self._under_way:
                self._retire(channel)

    async def close(self) -> None:
        for channel in {self._current, *self._under_way.values()} - {None}:
            await channel.close()

    async def _finish(self, call: Any, channel: Any) -> bytes:
        try:
            return await call  # type: ignore[no-any-return]
        except grpc.RpcError as error:
            if error.code() in NO_ANSWER:
                self._retire(channel)
            raise
        finally:
            del self._under_way[asyncio.current_task()]  # type: ignore[arg-type]
            if channel is not self._current and channel not in self._under_way.values():
                await channel.close()

    def _retire(self, channel: Any) -> None:
        if channel is self._current:
            self._current = None
