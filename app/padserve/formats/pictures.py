"""JPEG, PNG and WebP files, read by Pillow as a viewer shows them. No other decoder ever sees a file."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from padserve.backends.progress import StoppedError, step
from padserve.core.dtypes import Array
from padserve.core.letterbox import LetterboxFields, Picture
from padserve.core.resampling import Size
from padserve.errors import MalformedBody, PadError, TooLarge
from padserve.loading import load

MAX_PIXELS = 128_000_000
_MAX_SCANS = 256
"""Each scan of a JPEG is a pass over the whole picture, and may take only a few bytes. Encoders write about ten."""
_BAND_PIXELS = 1 << 16
_ORIENTATION_TAG = 0x0112
_TURNS: dict[int, Callable[[Array], Array]] = {
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: pixels[::-1].swapaxes(0, 1),
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: pixels[:, ::-1].swapaxes(0, 1),
}
_SIDEWAYS = (5, 6, 7, 8)


def recognise(data: bytes | memoryview) -> str:
    """Pillow's name for the kind of file, known by its first bytes. Empty if it is none of the three."""
    if data[:3] == b"\xff\xd8\xff":
        return "Jpeg"
    if data[:8] == b"\x89PNG\r\n\x1a\n":
        return "Png"
    return "WebP" if data[:4] == b"RIFF" and data[8:12] == b"WEBP" else ""


class PictureFile:
    """Making one reads only the header, which says what decoding will take."""

    def __init__(self, data: bytes | bytearray | memoryview, letterbox: LetterboxFields, field: str) -> None:
        self._field, self._data = field, bytes(data)
        self._kind = recognise(self._data)
        if not self._kind:
            raise MalformedBody(f"{field} ({len(data)} bytes) is not a JPEG, PNG or WebP file", field)
        self._image: Any = None
        with self._reading():
            # Pillow allocates a WebP's canvas as it opens the file, so that size is read here.
            self._size = _webp_size(self._data) if self._kind == "WebP" else self._open().size[::-1]
            height, width = self._size
            if height * width > MAX_PIXELS:
                raise TooLarge(f"{field} has {width} x {height} pixels, past the limit of {MAX_PIXELS}", field)
            if self._kind == "Jpeg":
                self._prepare_jpeg(letterbox)

    @property
    def decoding_bytes(self) -> int:
        """A bound on the memory that `decode` takes: Pillow's pixels, ours, and what its decoder holds."""
        full = self._size[0] * self._size[1]
        if self._kind == "WebP":
            return 3 * len(self._data) + 20 * full
        width, height = self._image.size
        coefficients = 2 * len(self._image.getbands()) * full if self._image.info.get("progressive") else 0
        return int(2 * len(self._data) + 4 * width * height + max(3 * width * height, coefficients))

    def decode(self) -> tuple[Array, Picture]:
        """The pixels as RGB, perhaps as a strided view. It may be called once."""
        with self._reading():
            image = self._image or self._open()
            image.load()
            orientation, pixels = self._orientation(), _to_array(image)
        self._image, self._data = None, b""
        pixels = _TURNS[orientation](pixels) if orientation in _TURNS else pixels
        height, width = self._size
        return pixels, Picture(pixels.shape, (width, height) if orientation in _SIDEWAYS else (height, width))

    def _open(self) -> Any:
        """By the format's own class. `Image.open` would apply a limit on pixels that is a setting of the process."""
        plugin = load(f"PIL.{self._kind}ImagePlugin")
        self._image = getattr(plugin, f"{self._kind}ImageFile")(io.BytesIO(self._data))
        return self._image

    def _prepare_jpeg(self, letterbox: LetterboxFields) -> None:
        if self._image.info.get("progressive") and self._count_scans() > _MAX_SCANS:
            raise TooLarge(f"{self._field} is a JPEG of more than {_MAX_SCANS} scans, which is the limit", self._field)
        if letterbox.draft:
            height, width = self._size
            if self._orientation() in _SIDEWAYS:
                self._image.draft(None, letterbox.scaled_size((width, height)))
            else:
                self._image.draft(None, letterbox.scaled_size((height, width))[::-1])

    def _count_scans(self) -> int:
        """Up to the first end of an image after the header. A video or a second picture may follow that."""
        start = self._image.fp.tell()
        end = self._data.find(b"\xff\xd9", start)
        return self._data.count(b"\xff\xda", start, end if end >= 0 else None)

    def _orientation(self) -> Any:
        try:
            return self._image.getexif().get(_ORIENTATION_TAG)
        except (SyntaxError, ValueError, TypeError, OSError, struct.error):  # Viewers show such a picture as it is.
            return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (PadError, MemoryError, StoppedError):
            raise
        except Exception as error:  # Pillow raises many kinds.
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            message = f"{self._field} is a damaged or cut {self._kind.upper()} file: {cause}"
            raise MalformedBody(message, self._field) from None


def _webp_size(data: bytes) -> Size:
    """From the first chunk, as the container's specification lays out its three kinds."""
    kind, header = data[12:16], struct.unpack_from("10s", data, 20)[0]
    if kind == b"VP8X":
        return 1 + int.from_bytes(header[7:10], "little"), 1 + int.from_bytes(header[4:7], "little")
    if kind == b"VP8L":
        bits = int.from_bytes(header[1:5], "little")
        return 1 + (bits >> 14 & 0x3FFF), 1 + (bits & 0x3FFF)
    width, height = struct.unpack_from("<2H", header, 6)
    return height & 0x3FFF, width & 0x3FFF


def _to_array(image: Any) -> Array:
    """In bands, so that no conversion holds another whole picture. Grey is kept once, and seen as three channels."""
    (width, height), is_grey = image.size, image.mode in ("1", "L", "LA", "I", "I;16")
    pixels = np.empty((height, width, 1 if is_grey else 3), np.uint8)
    rows = max(1, _BAND_PIXELS // width)
    for top in range(0, height, rows):
        band = image.crop((0, top, width, min(top + rows, height)))
        band.info.pop("transparency", None)
        if band.mode.startswith("I"):
            levels = np.asarray(band) >> 8
        else:
            wanted = "L" if is_grey else "RGB"
            levels = np.asarray(band if band.mode == wanted else band.convert(wanted))
        pixels[top : top + rows] = levels.reshape(band.height, width, -1)
        step()
    return np.broadcast_to(pixels, (height, width, 3))


def encode_picture(pixels: Array, kind: str = "PNG") -> bytes:
    """`pixels` is uint8, with its channels last."""
    file = io.BytesIO()
    image = load("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.save(file, kind, **({"compress_level": 1} if kind == "PNG" else {"quality": 95}))
    return file.getvalue()
