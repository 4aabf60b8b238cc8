"""JPEG, PNG and WebP files, read by Pillow as a viewer shows them. No other decoder ever sees a file."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from padserve.backends.progress import StoppedError, step
from padserve.core.dtypes import Array
from padserve.core.frames import Picture, Size, check_takes_files
from padserve.core.letterbox import LetterboxFields
from padserve.errors import MalformedBody, PadError, TooLarge
from padserve.formats.colours import as_rgb
from padserve.formats.containers import Contents, read_jpeg, read_orientation, read_png, webp_size
from padserve.loading import load

MAX_PIXELS = 128_000_000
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
_MARKS = (0xA5, 0x5A)
_CLEAR_COLOUR_BYTES = 12
"""For each pixel of a PNG with a clear colour: its low bytes, the comparison, and a copy."""


def recognise(data: bytes | memoryview) -> str:
    """Pillow's name for the kind of file, known by its first bytes. Empty if it is none of the three."""
    if data[:3] == b"\xff\xd8\xff":
        return "Jpeg"
    if data[:8] == b"\x89PNG\r\n\x1a\n":
        return "Png"
    return "WebP" if data[:4] == b"RIFF" and data[8:12] == b"WEBP" else ""


class PictureFile:
    """A file of which only the header has been read. That says how much memory `decode` will take."""

    def __init__(
        self, data: bytes | bytearray | memoryview, letterbox: LetterboxFields, field: str, may_shrink: bool = True
    ) -> None:
        """`may_shrink` is false where `draft` cannot be obeyed: regions are in the pixels of the whole picture."""
        check_takes_files(letterbox.format, field)
        data = bytes(data)
        self._field, self._kind = field, recognise(data)
        if not self._kind:
            raise MalformedBody(f"{field} ({len(data)} bytes) is not a JPEG, PNG or WebP file", field)
        self._image: Any = None
        self._background, self._visible = letterbox.background, letterbox.visible
        self._draft_size: Size | None = None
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
            if letterbox.draft and may_shrink and not letterbox.visible and self._contents.can_shrink:
                is_sideways = self._contents.orientation in _SIDEWAYS
                scaled = letterbox.scaled_size((width, height) if is_sideways else (height, width))
                self._draft_size = scaled if is_sideways else scaled[::-1]
                self._image.draft(None, self._draft_size)
        self.decoding_bytes = _SPARE_BYTES + self._count_bytes()
        """A bound on the memory that `decode` takes: the file, the pixels, and what the decoder holds."""

    def decode(self) -> tuple[Array, Picture]:
        """The pixels as RGB, perhaps as a strided view. It may be called once."""
        with self._reading():
            image, stored = self._decode_whole()
            orientation = self._contents.orientation
            if self._kind == "WebP":
                orientation = read_orientation(image.info.get("exif"))
            pixels = as_rgb(image, stored, self._background, self._contents.transparency)
            if self._has_clear_colour(image.mode):
                pixels = np.where(self._find_clear(stored), np.array(self._background, np.uint8), pixels)
            self._contents = Contents(b"")
        pixels = _TURNS[orientation](pixels) if orientation in _TURNS else pixels
        if self._visible:
            return pixels, Picture.of("uint8", pixels.shape, self._field, visible=self._visible)
        height, width = self._size
        return pixels, Picture(pixels.shape, (width, height) if orientation in _SIDEWAYS else (height, width))

    def _decode_whole(self) -> tuple[Any, Array]:
        """Pillow says nothing of a PNG's stream that ends early, nor of any fault under `LOAD_TRUNCATED_IMAGES`.

        So the pixel that it writes last is marked. It may equal one mark by chance, but not two.
        """
        for mark in _MARKS:
            image, self._image = self._image or self._open(), None
            stored = _storage_for(image)
            last = stored[_last_pixel(image)]
            last[:] = mark
            image.load()
            if (last != mark).any():
                return image, stored
            del image, stored, last
        raise ValueError("its pixels end early")

    def _has_clear_colour(self, mode: str) -> bool:
        samples = {"1": 1, "L": 1, "I;16": 1, "RGB": 3}.get(mode)
        return self._background is not None and len(self._contents.transparency) / 2 == samples

    def _find_clear(self, stored: Array) -> Array:
        """Which pixels have the PNG's clear colour, by all the bits of their samples."""
        colour, depth = np.frombuffer(self._contents.transparency, ">u2"), self._contents.depth
        if depth <= 8:  # Pillow has scaled the samples up to levels.
            largest = 2**depth - 1
            is_same = stored[..., : len(colour)] == (colour & largest) * (255 // largest)
        elif len(colour) == 1:
            is_same = stored.view("<u2") == colour
        else:  # Pillow has kept the high bytes. Told that the samples are little-endian, it gives the others.
            image = self._open()
            image.tile, low = [image.tile[0]._replace(args="RGB;16L")], _storage_for(image)
            image.load()
            is_same = stored[..., :3] == colour >> 8
            is_same &= low[..., :3] == colour & 255
        return np.asarray(is_same.all(axis=2, keepdims=True))

    def _open(self) -> Any:
        """Opens it by the format's own class, since `Image.open` applies a process-wide limit on pixels."""
        plugin = load(f"PIL.{self._kind}ImagePlugin")
        reader = _JpegReader if self._kind == "Jpeg" else _SteppingReader
        image = getattr(plugin, f"{self._kind}ImageFile")(reader(self._contents.data))
        if self._draft_size:
            image.draft(None, self._draft_size)
        return image

    def _count_bytes(self) -> int:
        (height, width), file = self._size, len(self._contents.data)
        if self._kind == "WebP":  # Two canvases, a frame and a copy of it, beside our pixels.
            return 8 * file + 22 * height * width + 256 * width
        mode, (columns, rows) = self._image.mode, self._image.size
        pixel_bytes = _STORAGE.get(mode, _FOUR_BYTES)[1] + (3 if mode == "P" else 0)
        pixel_bytes += _CLEAR_COLOUR_BYTES if self._has_clear_colour(mode) else 0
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
        except NotImplementedError as error:
            message = f"{self._field} is an unsupported kind of {self._kind.upper()} file: {error}"
            raise MalformedBody(message, self._field) from None
        except Exception as error:  # Pillow raises many kinds.
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            message = f"{self._field} is a damaged or cut {self._kind.upper()} file: {cause}"
            raise MalformedBody(message, self._field) from None


class _SteppingReader(io.BytesIO):
    """Lets a long decoding report its progress, and be stopped."""

    def read(self, size: int | None = -1, /) -> bytes:
        step()
        return super().read(size)


class _JpegReader(_SteppingReader):
    """Refuses to read past the end, where under `LOAD_TRUNCATED_IMAGES` Pillow would make the rest up."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if size and not data:
            raise ValueError("it ends early")
        return data


def _storage_for(image: Any) -> Array:
    """Where `load` will then put the bytes of each pixel. Pillow decodes into the memory that an image has, if any."""
    (width, height), (mode, pixel_bytes) = image.size, _STORAGE.get(image.mode, _FOUR_BYTES)
    stored = np.zeros((height, width, pixel_bytes), np.uint8)
    image.im = load("PIL.Image").frombuffer(mode, image.size, stored, "raw", mode, 0, 1).im
    return stored


def _last_pixel(image: Any) -> tuple[int, int]:
    """A pixel in the last row to be decoded. Interlacing leaves the odd rows, and the odd columns, to the end."""
    width, height = image.size
    if image.info.get("interlace"):
        return max(height // 2 * 2 - 1, 0), max(width // 2 * 2 - 1, 0)
    return height - 1, width - 1


def encode_picture(pixels: Array, kind: str = "PNG") -> bytes:
    """`pixels` is uint8, with its channels last."""
    file = io.BytesIO()
    image = load("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.save(file, kind, **({"compress_level": 1} if kind == "PNG" else {"quality": 95}))
    return file.getvalue()
