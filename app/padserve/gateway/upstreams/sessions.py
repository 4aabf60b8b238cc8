"""HTTP requests to one server."""

import math
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import aiohttp
from yarl import URL

from padserve.gateway.upstreams.base import BrokenError, UndeliveredError

PIECE_BYTES = 1 << 18
_PASSING_BUFFER_BYTES = 1 << 14
"""A reply that its client does not read gathers twice this, and one more read from the socket."""
_AUTOMATIC_HEADERS = ("accept", "content-type", "user-agent")
_KEEP_ALIVE_SECONDS = 2
"""Shorter than servers keep an idle connection, so that a batch is never sent into one that is closing."""
_CRASH_SECONDS = 0.5
"""After a 500, MLServer closes the connection without having said so. None is reused until that has been noticed."""


class _Response(aiohttp.ClientResponse):
    """A connection that is merely closed keeps what it has not sent, for as long as the server does not read."""

    def close(self) -> None:
        self._drop_unsent()
        super().close()

    def release(self) -> Any:
        self._drop_unsent()
        return super().release()

    def _drop_unsent(self) -> None:
        transport = self.connection and self.connection.transport
        if transport and transport.get_write_buffer_size():
            transport.abort()


class Sessions:
    def __init__(self, key: str | None, ca_file: str | None) -> None:
        trusted = ssl.create_default_context(cafile=ca_file) if ca_file else True
        self._keeping = _session(aiohttp.TCPConnector(limit=0, ssl=trusted, keepalive_timeout=_KEEP_ALIVE_SECONDS), key)
        self._closing = _session(aiohttp.TCPConnector(limit=0, ssl=trusted, force_close=True), key)
        self.keeps_connections = True
        self._last_crash = -math.inf

    @asynccontextmanager
    async def request(
        self, method: str, url: Any, is_check: bool = False, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A check has a connection of its own, since a server that is stopping still answers on those that it has."""
        may_reuse = self.keeps_connections and not is_check and time.monotonic() > self._last_crash + _CRASH_SECONDS
        session = self._keeping if may_reuse else self._closing
        try:
            async with session.request(method, url, allow_redirects=False, **options) as response:
                if response.status == 500:
                    self._last_crash = time.monotonic()
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            raise UndeliveredError(f"the upstream's certificate is refused: {error.certificate_error}") from None
        except aiohttp.ClientConnectorError as error:
            raise UndeliveredError(f"the upstream cannot be reached: {error.os_error}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise BrokenError(f"the connection to the upstream broke: {type(error).__name__}") from None

    def request_verbatim(
        self, method: str, url: str, **options: Any
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """With the URL as it is spelt, and no header but those given and the key."""
        options["read_bufsize"] = _PASSING_BUFFER_BYTES
        return self.request(method, URL(url, encoded=True), skip_auto_headers=_AUTOMATIC_HEADERS, **options)

    async def close(self) -> None:
        await self._keeping.close()
        await self._closing.close()


def _session(connector: aiohttp.TCPConnector, key: str | None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        headers={"accept-encoding": "identity"} | ({"authorization": f"Bearer {key}"} if key else {}),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=PIECE_BYTES,
        response_class=_Response,
    )
