"""An HTTP request and its reply."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from starlette.types import Scope

from padserve.errors import PadError, Unauthorized
from padserve.formats.codecs.base import Codec
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.media import media_type, negotiate
from padserve.formats.payloads import Part
from padserve.formats.pictures import recognise
from padserve.gateway.upstreams.passing import Destination
from padserve.repository.served import Repository
from padserve.server.http.channel import Channel, Headers
from padserve.service.model import Model
from padserve.service.ticket import LIGHT_BYTES, Ticket

_T = TypeVar("_T")


class Reply(NamedTuple):
    parts: Sequence[Part]
    headers: Headers
    status: int = 200
    streamed_bytes: int | None = None
    """For a reply that has been sent already, all but its end."""


def json_reply(document: Any) -> Reply:
    return Reply([JSON.encode(document)], [(b"content-type", JSON.media_type)])


def refusal(error: PadError) -> Reply:
    headers = [(b"content-type", JSON.media_type)]
    if error.status == 503:
        headers.append((b"retry-after", b"1"))
    elif isinstance(error, Unauthorized):
        headers.append((b"www-authenticate", b"Bearer"))
    return Reply([json.dumps(error.to_json()).encode()], headers, error.status)


class Exchange(Ticket):
    """The service's ticket, with what HTTP adds to a request."""

    has_body = False
    """Whether the body has been read."""
    model: Model | None = None
    """The one that admitted it, and so answers it even if its file has been loaded again since."""

    def __init__(self, repository: Repository, scope: Scope, channel: Channel, headers: dict[bytes, bytes]) -> None:
        self.repository, self.scope, self.channel, self.headers = repository, scope, channel, headers
        Ticket.__init__(self, repository.service, headers.get(b"x-request-id"), headers.get(b"traceparent"))

    def headers_for(self, model: Model) -> dict[str, str]:
        """Those that are part of a request to the model."""
        return model.own_headers(
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in self.scope["headers"]
        )

    def find_model(self) -> tuple[Model, str]:
        """The one that the path names, and its version."""
        path = self.scope["path_params"]
        return self.model or self.repository.find(path["name"]), path.get("version", "")

    async def destination(self) -> Destination | None:
        """Where the request would pass through to."""
        path = self.scope["path_params"]
        return await self.repository.destination("http", self.model, path.get("name", ""), path.get("version", ""))

    @property
    def codecs(self) -> tuple[Codec, Codec, bytes]:
        return negotiate(self.headers.get(b"content-type", b""), self.headers.get(b"accept", b""))

    @property
    def is_picture(self) -> bool:
        """Whether the body is a picture's file. No document begins as one does, and curl calls any file a form."""
        return media_type(self.headers.get(b"content-type", b"")).startswith(b"image/") or bool(recognise(self.body))

    def reply(self, document: Any) -> Reply:
        _, codec, content_type = self.codecs
        return Reply([codec.encode(document)], [(b"content-type", content_type)])

    async def parse(self, validate: Callable[[Any], _T]) -> _T:
        """Decode a msgpack or JSON body, and hand its document to `validate`."""
        codec = self.codecs[0]
        if len(self.body) <= LIGHT_BYTES and 2 * len(self.body) <= self.claim.size:  # It has no reason to wait.
            return validate(codec.decode(self.body))
        return await self.decode(lambda: validate(codec.decode(self.body)), codec.decoding_bytes(len(self.body)))
