"""Which encoding a request is in, and which its reply should be."""

from contextlib import suppress
from functools import lru_cache

from padserve.formats.codecs.base import Codec
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.msgpack import MSGPACK

NPY = b"application/x-npy"
BYTES = b"application/octet-stream"
PNG = b"image/png"
_CODECS: dict[bytes, Codec] = {
    JSON.media_type: JSON,
    MSGPACK.media_type: MSGPACK,
    b"application/msgpack": MSGPACK,
    b"application/x-msgpack": MSGPACK,
}


def media_type(header: bytes) -> bytes:
    return header.partition(b";")[0].strip().lower()


@lru_cache(64)
def negotiate(content_type: bytes, accept: bytes) -> tuple[Codec, Codec, bytes]:
    """The request's codec, the reply's, and the reply's media type, spelt as the client spells it."""
    sent = media_type(content_type) if media_type(content_type) in _CODECS else JSON.media_type
    offers = [
        (_weight(offer), _CODECS[name] is _CODECS[sent], name)
        for offer in accept.split(b",")
        if (name := media_type(offer)) in _CODECS and _weight(offer) > 0
    ]
    wanted = max(offers)[-1] if offers else sent
    return _CODECS[sent], _CODECS[wanted], wanted


def accepted(accept: bytes) -> list[bytes]:
    """The media types of an `Accept` header, with the most wanted first."""
    return [media_type(offer) for offer in sorted(accept.split(b","), key=_weight, reverse=True) if _weight(offer) > 0]


def _weight(offer: bytes) -> float:
    with suppress(ValueError):
        return float(offer.lower().partition(b"q=")[2])
    return 1.0
