"""Calls to one gRPC server, on a channel that is replaced whenever it gives no answer.

The old one would refuse calls until its backoff ends, or go on waiting on a connection whose other end has vanished.
"""

import asyncio
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc

from padserve.formats.grpc.messages import MAX_MESSAGE_BYTES, SERVICE
from padserve.gateway.upstreams.base import BrokenError, UndeliveredError

Headers = Sequence[tuple[str, Any]]
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]


class Channels:
    def __init__(
        self, url: str, key: str | None, ca_file: str | None, largest_reply: int, options: Headers = ()
    ) -> None:
        self._target, self._credentials = f"dns:///{urlsplit(url).netloc}", None
        if url.startswith("grpcs:"):  # Left to itself, gRPC trusts a list of its own, and not the system's.
            trusted = ca_file or ssl.get_default_verify_paths().cafile
            self._credentials = grpc.ssl_channel_credentials(Path(trusted).read_bytes() if trusted else None)
        self.headers = [("authorization", f"Bearer {key}")] if key else []
        self._options = [*_OPTIONS, *options, ("grpc.max_receive_message_length", largest_reply)]
        self._current: Any = None
        self._users: Counter[Any] = Counter()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def call(self, method: str, request: bytes, headers: Headers, timeout: float | None) -> bytes:
        """A call that is given up runs on to its deadline. Were it cancelled, gRPC would leak a reply just received."""
        task = self._begin(self._call(method, request, headers, timeout))
        del request
        try:
            return await asyncio.shield(task)  # type: ignore[no-any-return]
        except asyncio.CancelledError:
            self.let_go()
            raise

    @asynccontextmanager
    async def using(self) -> AsyncIterator[Any]:
        """A channel. gRPC's words for a lost connection name the server's address, which is not for clients."""
        if self._current is None and self._credentials:
            self._current = grpc.aio.secure_channel(self._target, self._credentials, self._options)
        channel = self._current = self._current or grpc.aio.insecure_channel(self._target, self._options)
        self._users[channel] += 1
        was_connected = _is_connected(channel)
        try:
            yield channel
        except grpc.RpcError as error:
            is_lost = error.code() == grpc.StatusCode.UNAVAILABLE and not _is_connected(channel)
            if channel is self._current and (is_lost or error.code() == grpc.StatusCode.DEADLINE_EXCEEDED):
                self._current = None
            if is_lost and was_connected:
                raise BrokenError("the connection to the upstream broke") from None
            if is_lost:
                raise UndeliveredError("the upstream cannot be reached") from None
            raise
        finally:
            self._users[channel] -= 1
            self._close_if_unused(channel)

    def let_go(self) -> None:
        """Of the channel, once its calls have ended. The next call has a new one."""
        channel, self._current = self._current, None
        if channel:
            self._close_if_unused(channel)

    async def close(self) -> None:
        """A channel that is in use closes when its last call ends, so a stream outlives the reloading of a file."""
        channel, self._current = self._current, None
        if channel and not self._users[channel]:
            await channel.close()
        for task in self._tasks:
            task.cancel()

    async def _call(self, method: str, request: bytes, headers: Headers, timeout: float | None) -> bytes:
        async with self.using() as channel:
            send = channel.unary_unary(f"/{SERVICE}/{method}")
            return await send(request, metadata=[*self.headers, *headers], timeout=timeout)  # type: ignore[no-any-return]

    def _close_if_unused(self, channel: Any) -> None:
        if channel is not self._current and not self._users[channel]:
            del self._users[channel]
            self._begin(channel.close())

    def _begin(self, work: Any) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task


def _is_connected(channel: Any) -> bool:
    return bool(channel.get_state() == grpc.ChannelConnectivity.READY)
