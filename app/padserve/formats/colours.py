"""What Pillow has decoded, in any of its modes, as the RGB that a viewer shows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from padserve.backends.progress import step
from padserve.core.dtypes import Array
from padserve.loading import load

Background = int | Sequence[int] | None
"""A level, or red, green and blue. With None, transparency is dropped."""
_BAND_PIXELS = 1 << 14


def as_rgb(image: Any, stored: Array, background: Background, palette_alphas: bytes) -> Array:
    """`stored` has each pixel's bytes as Pillow lays them out, and may be overwritten. A view where one will do."""
    shape, each = (*stored.shape[:2], 3), stored.reshape(-1, stored.shape[2])
    if image.mode in ("1", "L", "I;16"):
        return np.broadcast_to(stored[..., -1:], shape)
    if image.mode == "P":
        palette, pixels = _palette(image, background, palette_alphas), np.empty((len(each), 3), np.uint8)
        for band in _bands(each):
            palette.take(each[band, 0], 0, pixels[band], "clip")
        return pixels.reshape(shape)
    if image.mode == "CMYK":
        for band in _bands(each):
            inks = load("PIL.Image").frombytes("CMYK", (len(each[band]), 1), each[band])
            each[band] = np.frombuffer(inks.convert("RGB").tobytes("raw", "RGBX"), np.uint8).reshape(-1, 4)
    return without_alpha(stored, background if image.mode in ("LA", "RGBA") else None)


def without_alpha(pixels: Array, background: Background) -> Array:
    """Dense RGBA pixels are laid over the background where they lie."""
    if background is not None:
        each, ground = pixels.reshape(-1, 4), np.array(background, np.uint16).reshape(-1, 1)
        for band in _bands(each):
            planes = each[band].T.astype(np.uint16, order="C")
            alpha = planes[3]
            each[band, :3] = ((planes[:3] * alpha + ground * (255 - alpha) + 127) // 255).T
    return pixels[..., :3]


def _palette(image: Any, background: Background, alphas: bytes) -> Array:
    if not (colours := image.getpalette()):
        raise ValueError("it has no palette")
    palette = np.empty((256, 4), np.uint8)
    palette[:, :3] = np.frombuffer(bytes(colours).ljust(3 * 256, b"\0"), np.uint8).reshape(256, 3)
    palette[:, 3] = np.frombuffer(alphas.ljust(256, b"\xff"), np.uint8)
    return without_alpha(palette, background).copy()


def _bands(pixels: Array) -> Iterator[slice]:
    """Conversions go in bands, so that none holds another whole picture."""
    for first in range(0, len(pixels), _BAND_PIXELS):
        yield slice(first, first + _BAND_PIXELS)
        step()
