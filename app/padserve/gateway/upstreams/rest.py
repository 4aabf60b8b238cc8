"""An upstream over HTTP."""

import json
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp

from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest, MalformedBody, PadError, UpstreamFailed
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.media import BYTES
from padserve.formats.descriptions import Description
from padserve.formats.infer_bodies import Frame, read_reply, writing_bytes
from padserve.formats.open_inference import HEADER_LENGTH, InferCall, InferResult, Signature
from padserve.formats.payloads import Part, loading_bytes, slices
from padserve.gateway.tables import UpstreamTable
from padserve.gateway.upstreams.base import (
    REPLY,
    BadRequestError,
    BusyError,
    ModelError,
    NotFoundError,
    UndeliveredError,
    Upstream,
)
from padserve.gateway.upstreams.headers import for_http
from padserve.gateway.upstreams.sessions import PIECE_BYTES, Sessions
from padserve.service.ticket import Ticket

_HEADER_LENGTH = HEADER_LENGTH.decode()
_SHORT_REPLY_BYTES, _LONGEST_MESSAGE = 1 << 20, 1000
_REFUSALS = {400: BadRequestError, 422: BadRequestError, 404: NotFoundError}


class RestUpstream(Upstream):
    def __init__(self, url: str, model: str | None, key: str | None, table: UpstreamTable) -> None:
        super().__init__(url, model, key, table)
        self.sessions, self._chosen_binary = Sessions(key, table.ca_file), table.binary
        self._takes_binary = table.binary
        """None until the server has listed the extension, or has answered a batch."""
        self._listed_outputs: set[str] = set()
        self._must_name_outputs: set[str] = set()
        """The versions that gave all of those outputs as JSON. OpenVINO sends as binary only what a request names."""

    def path_of(self, version: str) -> str:
        """The model's."""
        return f"/v2/models/{quote(self.model or '', safe='')}" + (f"/versions/{version}" if version else "")

    async def is_ready(self, version: str) -> bool:
        """KServe says `ready: false` with a 200."""
        status, document = await self._get(f"{self.path_of(version)}/ready" if self.model else "/v2/health/ready")
        return status == 200 and document.get("ready") is not False

    async def versions(self) -> Sequence[str]:
        status, document = await self._get(self.path_of(""))
        try:
            described = _description(document if status == 200 else {}, {})
        except UpstreamFailed:
            return ()
        if (outputs := {output.name for output in described.outputs}) != self._listed_outputs:
            self._listed_outputs, self._must_name_outputs = outputs, set()
        return described.versions

    async def index(self) -> list[str]:
        """KServe has no index, and lists the names under `/v2/models`."""
        async with self.sessions.request("POST", f"{self.url}/v2/repository/index", json={}) as response:
            status, document = response.status, await _short_document(response, key_of_a_list="models")
        if status in (404, 405):
            status, document = await self._get("/v2/models")
        if status != 200 or not isinstance(models := document.get("models"), list):
            raise ModelError(self._message(status, document))
        return [str(each.get("name", "") if isinstance(each, dict) else each) for each in models]

    async def metadata(self, version: str) -> Description:
        if self._takes_binary is None:
            extensions = (await self._get("/v2"))[1].get("extensions")
            self._takes_binary = (isinstance(extensions, list) and "binary_tensor_data" in extensions) or None
        status, document = await self._get(self.path_of(version))
        if status != 200:
            raise ModelError(self._message(status, document))
        config_status, config = await self._get(f"{self.path_of(version)}/config")
        if config_status != 200 or not config.keys() & {"max_batch_size", "input", "output", "parameters"}:
            config = {}
        return _description(document, config)

    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: Mapping[str, Array]) -> InferResult:
        """Some servers take binary tensors without listing them, so until one has answered, both ways are tried."""
        send = partial(self._infer, ticket, version, call, inputs)
        if self._takes_binary is not None or call.is_in_sequence:
            return await send(bool(self._takes_binary))
        try:
            reply, self._takes_binary = await send(True), True
            return reply
        except (UpstreamFailed, BadRequestError) as error:
            if isinstance(error, UndeliveredError):
                raise
        reply, self._takes_binary = await send(False), False
        return reply

    def keep_connections(self, may_keep: bool) -> None:
        if may_keep and not self.sessions.keeps_connections and not self._takes_binary:
            self._takes_binary = self._chosen_binary  # It may have come back as another server.
        self.sessions.keeps_connections = may_keep

    async def close(self) -> None:
        await self.sessions.close()

    async def _infer(
        self, ticket: Ticket, version: str, call: InferCall, inputs: Mapping[str, Array], is_binary: bool
    ) -> InferResult:
        wants_all_binary = is_binary and not call.wanted
        outputs = (
            sorted(self._listed_outputs) if wants_all_binary and version in self._must_name_outputs else call.wanted
        )
        parts, headers = await _encode(ticket, call, inputs, is_binary, outputs)
        content: Any = b"".join(parts) if int(headers["content-length"]) <= PIECE_BYTES else _stream(parts)
        url = f"{self.url}{self.path_of(version)}/infer"
        async with self.sessions.request("POST", url, data=content, headers=headers) as response:
            if response.status != 200:
                raise self._failure(response.status, await _short_document(response))
            body, header_length = await _read(response, ticket), response.headers.get(_HEADER_LENGTH)
        try:
            text_bytes = len(body) if header_length is None else int(header_length)
            await ticket.hold(loading_bytes(text_bytes), REPLY)
            reply = await ticket.compute(text_bytes, partial(read_reply, body, text_bytes, call.batch_id))
        except (ValueError, MalformedBody) as error:
            cause = error.message if isinstance(error, InvalidRequest | MalformedBody) else "its header's length"
            raise UpstreamFailed(f"the upstream's reply cannot be read: {cause}") from None
        if wants_all_binary and text_bytes == len(body) and reply.outputs.keys() == self._listed_outputs:
            self._must_name_outputs.add(version)
        return reply

    async def _get(self, path: str) -> tuple[int, dict[str, Any]]:
        async with self.sessions.request("GET", self.url + path, is_check=True) as response:
            return response.status, await _short_document(response)

    def _failure(self, status: int, document: dict[str, Any]) -> PadError:
        if status in (429, 503):
            return BusyError(f"the upstream answered {status}: it is full, or not ready")
        if status == 401:
            return UpstreamFailed("the upstream answered 401: it refuses padserve's key, or needs one")
        if status < 400 or status in (502, 504):
            return UpstreamFailed(f"the upstream answered {status}")
        return _REFUSALS.get(status, ModelError)(self._message(status, document))

    def _message(self, status: int, document: dict[str, Any]) -> str:
        said = str(document.get("error") or document.get("detail") or document.get("message") or "no reason given")
        return f"the upstream answered {status}: {self._quoted(said)}"


def _description(metadata: dict[str, Any], config: dict[str, Any]) -> Description:
    try:
        return Description(
            inputs=list(map(_signature, metadata.get("inputs") or ())),
            outputs=list(map(_signature, metadata.get("outputs") or ())),
            platform=str(metadata.get("platform") or ""),
            versions=list(map(str, metadata.get("versions") or ())),
            parameters=dict(metadata.get("parameters") or {}),
            max_batch_size=max(int(config.get("max_batch_size") or 0), 0),
            upstream_config=config,
        )
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError):
        raise UpstreamFailed("the upstream's metadata is not that of the Open Inference Protocol") from None


def _signature(tensor: Any) -> Signature:
    shape, parameters = list(map(int, tensor["shape"])), dict(tensor.get("parameters") or {})
    return Signature(str(tensor["name"]), str(tensor["datatype"]), shape, parameters=parameters)


async def _encode(
    ticket: Ticket, call: InferCall, inputs: Mapping[str, Array], is_binary: bool, outputs: Collection[str]
) -> tuple[Sequence[Part], dict[str, str]]:
    document: dict[str, Any] = {}
    if parameters := dict(call.parameters) | ({"binary_data_output": True} if is_binary else {}):
        document["parameters"] = parameters
    if outputs:
        wish = {"binary_data": True} if is_binary else {}
        wishes = {name: {**call.output_parameters.get(name, {}), **wish} for name in outputs}
        document["outputs"] = [{"name": name} | ({"parameters": own} if own else {}) for name, own in wishes.items()]
    try:
        binary = dict.fromkeys(inputs, is_binary)
        frame = Frame(document, "inputs", inputs, binary, call.input_parameters)
        write = partial(frame.fill, list(inputs.values()), call.batch_id or None)
        parts, text_bytes = await ticket.encode(writing_bytes(inputs, binary), write, "the batch")
    except InvalidRequest as error:
        raise BadRequestError(f"the upstream takes only JSON, and {error.message}") from None
    headers = {name: value for name, value in for_http(call.headers.items()) if name != "authorization"}
    headers |= {"content-length": str(sum(map(len, parts))), "content-type": JSON.media_type.decode()}
    if text_bytes is not None:
        headers |= {"content-type": BYTES.decode(), _HEADER_LENGTH: str(text_bytes)}
    if ticket.traceparent:
        headers["traceparent"] = ticket.traceparent
    return parts, headers


async def _stream(parts: Sequence[Part]) -> AsyncIterator[Part]:
    for piece in slices(parts, PIECE_BYTES):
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


async def _short_document(response: aiohttp.ClientResponse, key_of_a_list: str = "") -> dict[str, Any]:
    """A reply that is no JSON object stands as the text of an error."""
    body = b""
    while chunk := await response.content.read(_SHORT_REPLY_BYTES - len(body)):
        body += chunk
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body), dict):
            return document
        if key_of_a_list and isinstance(document, list):
            return {key_of_a_list: document}
    return {"error": " ".join(body[:_LONGEST_MESSAGE].decode(errors="replace").split())}
