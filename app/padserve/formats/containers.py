"""What surrounds the pixels of a picture file.

Pillow parses all the metadata that it meets, in Python, and a small file can make that take gigabytes or minutes. Only
orientation and transparency matter here, so Pillow gets a JPEG or PNG without it. A damaged file raises `ValueError` or
`struct.error`, one past a limit `OverflowError`, and a sound one that Pillow cannot read `NotImplementedError`.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from padserve.core.frames import Size

MAX_PARTS = 100_000
"""Segments of a JPEG, or chunks of a PNG."""
MAX_SCANS = 256
"""Each scan of a JPEG is a pass over the whole picture, and may take only a few bytes. Encoders write about ten."""
_MAX_TABLE_BYTES = 1 << 20

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
"""Stuffed bytes, restarts and filling may stand anywhere, and have no length."""
_START, _END, _SCAN, _APP1 = 0xD8, 0xD9, 0xDA, 0xE1
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE, _LOSSLESS = (0xC2, 0xC6, 0xCA, 0xCE), (0xC3, 0xC7, 0xCB, 0xCF)
_HIERARCHICAL = (0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE)
_FOR_DECODING = {*_FRAMES, 0xC4, 0xCC, 0xDB, 0xDD, 0xE0, 0xEE}
"""The frame, the tables, the restart interval, and the two segments that name the colour space."""
_EXIF_PREFIX, _ORIENTATION_TAG = b"Exif\0\0", 0x0112


class Contents(NamedTuple):
    data: bytes
    """A file with the same pixels."""
    orientation: int = 1
    has_many_scans: bool = False
    """Whether a JPEG comes in several scans, for which the decoder keeps every coefficient of the picture."""
    can_shrink: bool = False
    """Whether the decoder can reduce its size."""
    transparency: bytes = b""
    """A PNG's alpha for each entry of its palette, or else its one clear colour in samples of 16 bits."""
    depth: int = 8
    """Bits in a sample."""


def read_jpeg(data: memoryview) -> Contents:
    header, exif, frame, components = bytearray(data[:2]), None, 0, 0
    segments = _segments(data)
    for marker, start, end in segments:
        body = data[start + 4 : end]
        if marker == _SCAN:
            break
        if marker in _HIERARCHICAL:
            raise NotImplementedError("it is hierarchical")
        if marker in _FRAMES:
            frame, (depth, components) = marker, struct.unpack_from("B4xB", body)
            if depth != 8 and 2 <= depth <= 16:
                raise NotImplementedError(f"it has {depth}-bit samples, and only those of 8 bits are read")
        if marker in _FOR_DECODING:
            header += data[start:end]
        elif marker == _APP1 and exif is None and body[:6] == _EXIF_PREFIX:
            exif = body
        if len(header) > _MAX_TABLE_BYTES:
            raise OverflowError(f"more than {_MAX_TABLE_BYTES} bytes of tables")
    else:
        raise ValueError("it ends before its pixels begin")
    has_many_scans = frame in _PROGRESSIVE or struct.unpack_from("B", body)[0] < components
    if has_many_scans and sum(marker == _SCAN for marker, _, _ in segments) >= MAX_SCANS:
        raise OverflowError(f"more than {MAX_SCANS} scans")
    return Contents(b"".join((header, data[start:])), read_orientation(exif), has_many_scans, frame not in _LOSSLESS)


def _segments(data: memoryview) -> Iterator[tuple[int, int, int]]:
    """Each marker, and where its segment starts and ends. A video or a second picture may follow the first's end."""
    end = 2
    for _ in range(MAX_PARTS):
        found = _MARKER.search(data, end)
        if not found or (marker := found[0][1]) in (_START, _END):
            return
        start = found.start()
        end = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        yield marker, start, end
    raise OverflowError(f"more than {MAX_PARTS} segments")


def read_png(data: memoryview) -> Contents:
    """Keeps only the chunks that decoding needs. An animation becomes the still picture that stands for it."""
    kept, start, exif, transparency = bytearray(data[:8]), 8, None, b""
    for _ in range(MAX_PARTS):
        length, kind = int.from_bytes(data[start : start + 4]), bytes(data[start + 4 : start + 8])
        end = start + 12 + length
        if kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND"):
            kept += data[start:end]
        elif kind == b"eXIf" and exif is None:
            exif = data[start + 8 : end - 4]
        elif kind == b"tRNS":
            transparency = bytes(data[start + 8 : end - 4][:256])
        if kind == b"IEND" or end >= len(data):
            depth = int.from_bytes(kept[24:25])
            return Contents(bytes(kept), read_orientation(exif), transparency=transparency, depth=depth)
        start = end
    raise OverflowError(f"more than {MAX_PARTS} chunks")


def webp_size(data: bytes) -> Size:
    """From the first chunk, as the container's specification lays out its three kinds."""
    kind = data[12:16]
    if kind == b"VP8X":
        width, height = (1 + int.from_bytes(side, "little") for side in struct.unpack_from("3s3s", data, 24))
        return height, width
    if kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return 1 + (bits >> 14 & 0x3FFF), 1 + (bits & 0x3FFF)
    width, height = struct.unpack_from("<2H", data, 26)
    return height & 0x3FFF, width & 0x3FFF


def read_orientation(exif: bytes | memoryview | None) -> int:
    """From EXIF's first directory. Where that is damaged, viewers show the picture as it is stored."""
    tiff = memoryview(exif or b"")
    tiff = tiff[6:] if tiff[:6] == _EXIF_PREFIX else tiff
    order = "<" if bytes(tiff[:2]) == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "2H", tiff, entry)
            if tag == _ORIENTATION_TAG:  # It should be a short, but some programs write a long, which is kind 4.
                return int(struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)[0])
    except struct.error:
        pass
    return 1
