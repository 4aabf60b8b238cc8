"""A Pillow image as the pixels that a letterbox reads."""

import ctypes
from contextlib import suppress
from typing import Any

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.frames import check_takes_files
from padserve.core.letterbox import LetterboxFields
from padserve.errors import InvalidRequest
from padserve.formats.colours import without_alpha
from padserve.loading import load

_FIRST_SAFE_PILLOW = 13
"""Older versions export rows that do not adjoin as if they did, and crash on an image that lies in another's buffer."""
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ArrowArray(ctypes.Structure):
    """The start of the struct of Arrow's C data interface."""

    _fields_ = (
        *[(name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")],
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("children", ctypes.POINTER(ctypes.c_void_p)),
    )


class _ArrowExport:
    """Shows an image's memory to NumPy, and keeps it alive for as long as the array lives."""

    def __init__(self, image: Any) -> None:
        _, self._capsule = image.__arrow_c_array__()
        array = _ArrowArray.from_address(_capsule_pointer(self._capsule, b"arrow_array"))
        pixel_bytes = 1
        if array.n_children:  # Each pixel is a list of four bytes.
            array, pixel_bytes = _ArrowArray.from_address(array.children[0]), 4
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (image.height, image.width, pixel_bytes),
            "data": (array.buffers[1] + array.offset, True),
        }


def pixels_of(image: Any, letterbox: LetterboxFields, field: str) -> Array:
    """RGB, as its file would give. But grey and RGBA keep their channels, unless the fields ask for three."""
    image.load()
    if image.mode in ("I", "F"):
        raise InvalidRequest(
            f"{field} is a Pillow image of mode {image.mode}, whose numbers have no range; for levels from 0 to 255, "
            'use convert("L"); for any other, scale them to that first',
            field,
        )
    has_background = letterbox.background is not None and image.has_transparency_data
    keeps_channels = not has_background and letterbox.listed_channels != 3
    if image.mode == "L" and keeps_channels:
        return _stored(image)[..., 0]
    check_takes_files(letterbox.format, field)
    if image.mode == "RGBA" and keeps_channels:
        return _stored(image)
    if image.mode.startswith("I;16"):
        return _high_bytes(image, letterbox)
    if image.mode == "La":  # It converts to no other mode.
        image = image.convert("LA")
    if image.mode != "RGBA" and (image.mode != "RGB" or has_background):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return without_alpha(_copied(image), letterbox.background) if has_background else _stored(image)[..., :3]


def _stored(image: Any) -> Array:
    """The bytes of each pixel of L, RGB or RGBA: where they lie, unless Pillow keeps them in several blocks."""
    if image.width and image.height and int(load("PIL").__version__.split(".")[0]) >= _FIRST_SAFE_PILLOW:
        with suppress(ValueError):
            return np.asarray(_ArrowExport(image))
    return _copied(image)


def _copied(image: Any) -> Array:
    """The image's pixels, copied row by row. `np.asarray` would repack the pixels, and copy them twice more."""
    mode = "L" if image.mode == "L" else "RGBX"
    pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
    if pixels.size:
        over_pixels = load("PIL.Image").frombuffer(mode, image.size, pixels, "raw", mode, 0, 1)
        over_pixels.im.paste(image.im, (0, 0, *image.size))
    return pixels


def _high_bytes(image: Any, letterbox: LetterboxFields) -> Array:
    """Pillow would clip 16-bit samples at 255, where those of a file keep their high byte."""
    samples = np.asarray(image)
    levels = (samples >> 8).astype(np.uint8)
    alpha = np.uint8(255) * (samples != image.info.get("transparency", -1))
    return without_alpha(np.stack([levels, levels, levels, alpha], axis=-1), letterbox.background)
