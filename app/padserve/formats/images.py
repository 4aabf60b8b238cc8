"""A Pillow image as the pixels that a letterbox reads."""

from typing import Any

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.frames import check_takes_files
from padserve.core.letterbox import LetterboxFields
from padserve.errors import InvalidRequest
from padserve.formats.colours import without_alpha
from padserve.loading import load


def pixels_of(image: Any, letterbox: LetterboxFields, field: str) -> Array:
    """RGB, as its file would give. But grey and RGBA keep their channels, unless the fields ask for three."""
    image.load()
    if image.mode in ("I", "F"):
        raise InvalidRequest(
            f"{field} is a Pillow image of mode {image.mode}, whose numbers have no range; for levels from 0 to 255, "
            'use convert("L"), and for 16 bits convert("I;16")',
            field,
        )
    has_background = letterbox.background is not None and image.has_transparency_data
    keeps_channels = not has_background and letterbox.listed_channels != 3
    if image.mode == "L" and keeps_channels:
        return np.asarray(image)
    check_takes_files(letterbox.format, field)
    if image.mode == "RGBA" and keeps_channels:
        return _four_bytes_each(image)
    if image.mode.startswith("I;16"):
        return _high_bytes(image, letterbox)
    if image.mode == "La":  # It converts to no other mode.
        image = image.convert("LA")
    if image.mode != "RGBA" and (image.mode != "RGB" or has_background):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return without_alpha(_four_bytes_each(image), letterbox.background if has_background else None)


def _four_bytes_each(image: Any) -> Array:
    """A copy of RGB or RGBA as Pillow stores it, made row by row. `np.asarray` repacks it and copies it twice more."""
    pixels = np.empty((image.height, image.width, 4), np.uint8)
    if pixels.size:
        over_pixels = load("PIL.Image").frombuffer("RGBX", image.size, pixels, "raw", "RGBX", 0, 1)
        over_pixels.im.paste(image.im, (0, 0, *image.size))
    return pixels


def _high_bytes(image: Any, letterbox: LetterboxFields) -> Array:
    """Pillow would clip 16-bit samples at 255, where those of a file keep their high byte."""
    samples = np.asarray(image)
    levels = (samples >> 8).astype(np.uint8)
    alpha = np.uint8(255) * (samples != image.info.get("transparency", -1))
    return without_alpha(np.stack([levels, levels, levels, alpha], axis=-1), letterbox.background)
