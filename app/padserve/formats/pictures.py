"""JPEG, PNG and WebP files, read by Pillow as a viewer shows them. No other decoder ever sees a file."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from padserve.backends.progress import StoppedError, step
from padserve.core.dtypes import Array
from padserve.core.letterbox import LetterboxFields, Picture
from padserve.errors import MalformedBody, PadError, TooLarge
from padserve.formats.containers import Contents, read_jpeg, read_orientation, read_png, webp_size
from padserve.loading import load

MAX_PIXELS = 128_000_000
_BAND_PIXELS = 1 << 16
_SPARE_BYTES = 2 << 20
"""For a decoder's tables, and one band."""
_STORAGE = {"1": ("L", 1), "L": ("L", 1), "P": ("P", 1), "I;16": ("I;16", 2)}
"""For each of Pillow's modes, one with the same layout that can lie in an array, and its bytes in a pixel."""
_FOUR_BYTES = ("RGBX", 4)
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
    """Making one decodes no pixels. The header says what that will take."""

    def __init__(self, data: bytes | bytearray | memoryview, letterbox: LetterboxFields, field: str) -> None:
        data = bytes(data)
        self._field, self._kind = field, recognise(data)
        if not self._kind:
            raise MalformedBody(f"{field} ({len(data)} bytes) is not a JPEG, PNG or WebP file", field)
        self._image: Any = None
        with self._reading():
            if self._kind == "WebP":  # Pillow allocates a WebP's canvas as it opens the file, so that waits.
                self._contents, self._size = Contents(data), webp_size(data)
            else:
                self._contents = (read_jpeg if self._kind == "Jpeg" else read_png)(memoryview(data))
                self._image = self._open()
                self._size = self._image.size[::-1]
            height, width = self._size
            if height * width > MAX_PIXELS:
                raise TooLarge(f"{field} has {width} x {height} pixels, past the limit of {MAX_PIXELS}", field)
            if letterbox.draft and self._contents.can_shrink:
                is_sideways = self._contents.orientation in _SIDEWAYS
                scaled = letterbox.scaled_size((width, height) if is_sideways else (height, width))
                self._image.draft(None, scaled if is_sideways else scaled[::-1])
        self._decoding_bytes = _SPARE_BYTES + self._count_bytes()

    @property
    def decoding_bytes(self) -> int:
        """A bound on the memory that `decode` takes: the file, the pixels, and what the decoder holds."""
        return self._decoding_bytes

    def decode(self) -> tuple[Array, Picture]:
        """The pixels as RGB, perhaps as a strided view. It may be called once."""
        with self._reading():
            image, orientation = self._image or self._open(), self._contents.orientation
            if self._kind == "WebP":
                orientation = read_orientation(image.info.get("exif"))
            self._image, self._contents = None, Contents(b"")
            pixels = _as_rgb(image, _decode_into_array(image))
        pixels = _TURNS[orientation](pixels) if orientation in _TURNS else pixels
        height, width = self._size
        return pixels, Picture(pixels.shape, (width, height) if orientation in _SIDEWAYS else (height, width))

    def _open(self) -> Any:
        """By the format's own class. `Image.open` would apply a limit on pixels that is a setting of the process."""
        plugin = load(f"PIL.{self._kind}ImagePlugin")
        return getattr(plugin, f"{self._kind}ImageFile")(_SteppingReader(self._contents.data))

    def _count_bytes(self) -> int:
        (height, width), file = self._size, len(self._contents.data)
        if self._kind == "WebP":  # Two canvases, a frame and a copy of it, beside our pixels.
            return 8 * file + 22 * height * width + 256 * width
        mode, (columns, rows) = self._image.mode, self._image.size
        pixel_bytes = _STORAGE.get(mode, _FOUR_BYTES)[1] + (3 if mode == "P" else 0)
        total = 3 * file + (pixel_bytes * columns + 8) * rows  # Pillow keeps the address of each row.
        if self._kind == "Png":
            return int(total + 32 * width)
        # libjpeg works on blocks of up to 32 pixels a side, with 2 bytes for a coefficient.
        kept_rows = 128 + (height if self._contents.has_many_scans else 0)
        return int(total + 2 * len(self._image.getbands()) * kept_rows * (width + 32))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (PadError, MemoryError, StoppedError):
            raise
        except OverflowError as error:
            raise TooLarge(f"{self._field} is a {self._kind.upper()} file past a limit: {error}", self._field) from None
        except Exception as error:  # Pillow raises many kinds.
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            message = f"{self._field} is a damaged or cut {self._kind.upper()} file: {cause}"
            raise MalformedBody(message, self._field) from None


class _SteppingReader(io.BytesIO):
    """Lets a long decoding report its progress, and be stopped."""

    def read(self, size: int | None = -1, /) -> bytes:
        step()
        return super().read(size)


def _decode_into_array(image: Any) -> Array:
    """The bytes of each pixel, as Pillow lays them out. It decodes into the memory that an image has, if it has any."""
    (width, height), (mode, pixel_bytes) = image.size, _STORAGE.get(image.mode, _FOUR_BYTES)
    stored = np.zeros((height, width, pixel_bytes), np.uint8)  # A PNG's stream may end early, with no error.
    image.im = load("PIL.Image").frombuffer(mode, image.size, stored, "raw", mode, 0, 1).im
    image.load()
    return stored


def _as_rgb(image: Any, stored: Array) -> Array:
    """A view where one will do. Conversions go in bands, so that none holds another whole picture."""
    shape, each = (*stored.shape[:2], 3), stored.reshape(-1, stored.shape[2])
    bands = (slice(first, first + _BAND_PIXELS) for first in range(0, len(each), _BAND_PIXELS))
    if image.mode in ("1", "L", "LA", "I;16"):
        return np.broadcast_to(stored[..., 1:] if image.mode == "I;16" else stored[..., :1], shape)
    if image.mode == "P":
        if not (colours := image.getpalette()):
            raise ValueError("it has no palette")
        palette = np.frombuffer(bytes(colours).ljust(3 * 256, b"\0"), np.uint8).reshape(256, 3)
        pixels = np.empty((len(each), 3), np.uint8)
        for band in bands:
            palette.take(each[band, 0], 0, pixels[band], "clip")
            step()
        return pixels.reshape(shape)
    if image.mode == "CMYK":
        for band in bands:
            inks = load("PIL.Image").frombytes("CMYK", (len(each[band]), 1), each[band])
            each[band] = np.frombuffer(inks.convert("RGB").tobytes("raw", "RGBX"), np.uint8).reshape(-1, 4)
            step()
    return stored[..., :3]


def encode_picture(pixels: Array, kind: str = "PNG") -> bytes:
    """`pixels` is uint8, with its channels last."""
    file = io.BytesIO()
    image = load("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.save(file, kind, **({"compress_level": 1} if kind == "PNG" else {"quality": 95}))
    return file.getvalue()
