"""An upstream over HTTP."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, MalformedBody, UpstreamFailed
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.media import BYTES
from padserve.formats.infer_bodies import opening_of, read_outputs, write_body, writing_bytes
from padserve.formats.open_inference import HEADER_LENGTH, InferCall, Signature
from padserve.formats.payloads import Part, loading_bytes, slices
from padserve.gateway.rule import UpstreamTable
from padserve.gateway.upstreams.base import REPLY, BadRequestError, Metadata, ModelError, Upstream
from padserve.service.ticket import Ticket

_HEADER_LENGTH = HEADER_LENGTH.decode()
_KEEP_ALIVE_SECONDS = 2
"""Shorter than servers keep an idle connection, so that a batch is never sent into one that is closing."""
_SEND_BYTES, _SHORT_REPLY_BYTES, _LONGEST_MESSAGE = 1 << 18, 1 << 20, 1000
_REFUSALS = {400: BadRequestError, 422: BadRequestError, 413: ModelError, 500: ModelError}


class RestUpstream(Upstream):
    def __init__(self, table: UpstreamTable, model: str) -> None:
        url, api_key = table.url, table.api_key
        self._server, self._model, self._key = f"{url}/v2", f"{url}/v2/models/{quote(model, safe='')}", api_key
        self._takes_binary = False
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            headers={"accept-encoding": "identity"} | ({"authorization": f"Bearer {api_key}"} if api_key else {}),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_SEND_BYTES,
        )

    async def is_ready(self) -> bool:
        """KServe says `ready: false` with a 200."""
        status, document = await self._get(f"{self._model}/ready")
        return status == 200 and document.get("ready") is not False

    async def metadata(self) -> Metadata:
        extensions = (await self._get(self._server))[1].get("extensions")
        self._takes_binary = isinstance(extensions, list) and "binary_tensor_data" in extensions
        status, document = await self._get(self._model)
        if status != 200:
            raise ModelError(self._message(status, document))
        try:
            inputs, outputs = (
                [Signature(str(t["name"]), str(t["datatype"]), list(map(int, t["shape"]))) for t in tensors or ()]
                for tensors in (document.get("inputs"), document.get("outputs"))
            )
        except (KeyError, TypeError, ValueError, OverflowError):
            raise UpstreamFailed("the upstream's metadata is not that of the Open Inference Protocol") from None
        return Metadata(str(document.get("platform") or ""), inputs, outputs)

    async def infer(self, ticket: Ticket, call: InferCall, inputs: Mapping[str, Array]) -> dict[str, Array]:
        parts, headers = await self._encode(ticket, call, inputs)
        content: Any = b"".join(parts) if int(headers["content-length"]) <= _SEND_BYTES else _stream(parts)
        async with self._request("POST", f"{self._model}/infer", data=content, headers=headers) as response:
            if response.status != 200:
                message = self._message(response.status, await _short_document(response))
                raise _REFUSALS.get(response.status, UpstreamFailed)(message)
            body, header_length = await _read(response, ticket), response.headers.get(_HEADER_LENGTH)
        try:
            text_bytes = len(body) if header_length is None else int(header_length)
            await ticket.hold(loading_bytes(text_bytes), REPLY)
            return await ticket.compute(text_bytes, partial(read_outputs, body, text_bytes))
        except (ValueError, MalformedBody) as error:
            cause = error.message if isinstance(error, InvalidRequest | MalformedBody) else "its header's length"
            raise UpstreamFailed(f"the upstream's reply cannot be read: {cause}") from None

    async def close(self) -> None:
        await self._session.close()

    async def _encode(
        self, ticket: Ticket, call: InferCall, inputs: Mapping[str, Array]
    ) -> tuple[Sequence[Part], dict[str, str]]:
        is_binary, document = self._takes_binary, dict[str, Any]()
        if parameters := dict(call.parameters) | ({"binary_data_output": True} if is_binary else {}):
            document["parameters"] = parameters
        if call.wanted:
            wish = {"parameters": {"binary_data": True}} if is_binary else {}
            document["outputs"] = [{"name": name, **wish} for name in call.wanted]
        try:
            binary = dict.fromkeys(inputs, is_binary)
            write = partial(write_body, opening_of(document, "inputs"), inputs, binary, call.input_parameters)
            parts, text_bytes = await ticket.encode(writing_bytes(inputs, binary), write, "the batch")
        except InvalidRequest as error:
            raise BadRequestError(f"the upstream takes only JSON, and {error.message}") from None
        headers = {"content-length": str(sum(map(len, parts))), "content-type": JSON.media_type.decode()}
        if text_bytes is not None:
            headers |= {"content-type": BYTES.decode(), _HEADER_LENGTH: str(text_bytes)}
        return parts, headers

    async def _get(self, url: str) -> tuple[int, dict[str, Any]]:
        async with self._request("GET", url) as response:
            return response.status, await _short_document(response)

    @asynccontextmanager
    async def _request(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request(method, url, allow_redirects=False, **options) as response:
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            raise UpstreamFailed(f"the upstream's certificate is refused: {error.certificate_error}") from None
        except aiohttp.ClientConnectorError as error:
            raise UpstreamFailed(f"the upstream cannot be reached: {error.os_error}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise UpstreamFailed(f"the connection to the upstream broke: {type(error).__name__}") from None

    def _message(self, status: int, document: dict[str, Any]) -> str:
        said = str(document.get("error") or document.get("detail") or document.get("message") or "no reason given")
        return f"the upstream answered {status}: {self._quoted(said)}"


async def _stream(parts: Sequence[Part]) -> AsyncIterator[Part]:
    for piece in slices(parts, _SEND_BYTES):
        yield piece


async def _read(response: aiohttp.ClientResponse, ticket: Ticket) -> memoryview:
    if response.content_length is None or "content-encoding" in response.headers:
        gathered = bytearray()
        async for chunk in response.content.iter_any():
            await ticket.hold(len(chunk), REPLY)
            gathered += chunk
        return memoryview(gathered)
    body, done = await ticket.take_buffer(response.content_length, REPLY), 0
    async for chunk, _ in response.content.iter_chunks():
        body[done : done + len(chunk)] = chunk
        done += len(chunk)
    return body[:done]


async def _short_document(response: aiohttp.ClientResponse) -> dict[str, Any]:
    """A reply that is no JSON object stands as the text of an error."""
    body = b""
    while chunk := await response.content.read(_SHORT_REPLY_BYTES - len(body)):
        body += chunk
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body), dict):
            return document
    return {"error": " ".join(body[:_LONGEST_MESSAGE].decode(errors="replace").split())}
