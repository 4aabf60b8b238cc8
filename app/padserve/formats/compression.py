"""Content-Encoding, in pieces, so that a small body cannot claim much memory."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from zlib_ng import zlib_ng as zlib  # the standard one takes most of a second to reach the default limit

from padserve.errors import MalformedBody, TooLarge
from padserve.formats.payloads import Part

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
_ZSTD_WINDOW_LOG = 25
_INPUT_BYTES, _OUTPUT_BYTES = 1 << 14, 1 << 18
_MAX_FRAMES = 1 << 14


def read_encoding(header: bytes) -> str | None:
    name = header.decode("latin-1").strip().lower()
    if name not in ("", "identity", "zstd", *_WINDOW_BITS):
        raise MalformedBody(f"Content-Encoding {name[:40]!r} is not read; use gzip, deflate or zstd")
    return None if name in ("", "identity") else name


def expanded_size(body: memoryview, encoding: str, limit: int) -> int:
    size = 0
    for piece in _expand(body, encoding):
        size += len(piece)
        if size > limit:
            raise TooLarge(f"the {encoding} body of {len(body)} bytes expands past the limit of {limit} bytes")
    return size


def expand_into(body: memoryview, encoding: str, out: memoryview) -> None:
    done = 0
    for piece in _expand(body, encoding):
        out[done : done + len(piece)] = piece
        done += len(piece)


def pick_encoding(accept_encoding: bytes) -> str | None:
    """The encoding of a client that names just one, as Triton's do when asked to.

    Most HTTP libraries list several by habit, and compressing would cost them a hundred times the pad.
    """
    name = accept_encoding.decode("latin-1").strip().lower()
    return name if name in ("gzip", "deflate") else None


def compress(parts: Iterable[Part], encoding: str) -> list[Part]:
    """gzip or deflate, at the fastest level."""
    packer = zlib.compressobj(1, wbits=_WINDOW_BITS[encoding])
    return [*map(packer.compress, parts), packer.flush()]


def _expand(body: memoryview, encoding: str) -> Iterator[bytes]:
    position = 0
    try:
        for _ in range(_MAX_FRAMES):  # gzip and zstd streams may follow one another
            stream = _open(encoding)
            while not stream.eof:
                if position == len(body):
                    raise MalformedBody(f"the {encoding} body is cut short after {len(body)} bytes")
                chunk = body[position : position + _INPUT_BYTES]
                position += len(chunk)
                yield from _drain(stream, chunk)
            position -= len(stream.unused_data)
            if position == len(body):
                return
    except (zlib.error, zstd.ZstdError) as error:  # type: ignore[misc]  # zlib-ng's stub declares `error` as an instance.
        raise MalformedBody(f"the body is not {encoding}: {error}") from None
    raise TooLarge(f"the {encoding} body has more than {_MAX_FRAMES} frames")


def _open(encoding: str) -> Any:
    if encoding == "zstd":
        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG})
    return zlib.decompressobj(_WINDOW_BITS[encoding])


def _drain(stream: Any, chunk: Part) -> Iterator[bytes]:
    while not stream.eof and (piece := stream.decompress(chunk, _OUTPUT_BYTES)):
        yield piece
        chunk = getattr(stream, "unconsumed_tail", b"")  # zstd keeps its own
