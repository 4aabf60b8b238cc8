"""What backends see of a letterbox, and the integer arithmetic that makes them all agree.

A level is blended along x and then along y, with 6 bits of fraction and weights of 15 bits, and then rounded. That is
at most 0.54 from the exact value, and is what one rounding multiply of AVX2 or NEON computes. Y, U and V are not
rounded but go through the colour matrix, by the same multiply.
"""

import math
import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.frames import Channel, Size, Strides, array_shape, find_channels
from padserve.core.memory import Memory, as_bytes

FRACTION_BITS, WEIGHT_BITS, MATRIX_FRACTION_BITS = 6, 15, 4
LEVELS = 256
NO_TAP = -1
WINDOW = struct.Struct("=8q")
"""For y and then x: the `start` and `side` of a part of the picture, which may stick out of it; the length that it is
`scaled` to; and the `corner` at which it then begins on the canvas, which is negative where the canvas cuts it."""
MATRIX = struct.Struct("=8h")
"""The factor of Y; that of the first chroma in the first channel; those of both in the middle one; that of the second
in the last; and the three channels' biases."""
_RED_AND_BLUE_IN_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
Source = Memory | tuple[Array, ...]
"""A picture's pixels on the host, or its planes."""


class LetterboxPlan(NamedTuple):
    """One picture to any number of canvases."""

    source: Size
    canvas: Size
    windows: bytes
    """A `WINDOW` for each canvas."""
    format: str
    channels: int
    reversed: bool
    """Whether the first and third channels change places."""
    is_nearest: bool
    matrix: bytes
    """A `MATRIX` for YUV. Else empty."""
    width: int
    """Bytes in an output element: 1, 2 or 4."""
    planar: bool
    """Of the output."""
    table: bytes
    """The stored element for each level of each output channel."""
    affine: bytes
    """For float32, each channel's scale and then each one's bias, which give just what the table holds. Else empty."""
    border: bytes
    """The stored element for each output channel."""

    @property
    def canvases(self) -> int:
        return len(self.windows) // WINDOW.size

    @property
    def input_bytes(self) -> int:
        return math.prod(array_shape(self.format, self.source, self.channels))

    @property
    def canvas_bytes(self) -> int:
        return self.canvas[0] * self.canvas[1] * self.channels * self.width

    @property
    def output_bytes(self) -> int:
        return self.canvases * self.canvas_bytes

    def arrays_of(self, source: Source) -> tuple[Array, ...]:
        if type(source) is tuple:
            return source
        if isinstance(source, np.ndarray) and source.ndim > 1:
            return (source,)
        return (as_bytes(source).reshape(array_shape(self.format, self.source, self.channels)),)  # type: ignore[arg-type]

    def find_channels(self, strides: Strides) -> tuple[Channel, ...]:
        return find_channels(self.format, self.source, self.channels, self.reversed, strides)

    def taps(self, axis: int, canvases: slice = slice(None)) -> tuple[Array, Array]:
        """For each canvas and index: the source index at or before its centre, or `NO_TAP`; the next one's weight."""
        windows = np.frombuffer(self.windows, np.int64).reshape(-1, 2, 4)[canvases, axis]
        start, side, scaled, corner = windows.T[..., None]
        index = np.arange(self.canvas[axis]) - corner
        whole, rest = np.divmod((2 * index + 1) * side, 2 * scaled)
        under_centre = start + whole
        is_content = (index >= 0) & (index < scaled) & (under_centre >= 0) & (under_centre < self.source[axis])
        position = under_centre << WEIGHT_BITS
        if not self.is_nearest:  # A pixel's own centre is half a pixel past its index.
            position += (rest << WEIGHT_BITS) // (2 * scaled) - (1 << WEIGHT_BITS - 1)
        lowest, highest = np.maximum(start, 0), np.minimum(start + side, self.source[axis]) - 1
        position = position.clip(lowest << WEIGHT_BITS, highest << WEIGHT_BITS)
        return np.where(is_content, position >> WEIGHT_BITS, NO_TAP), position % (1 << WEIGHT_BITS) * is_content


def weigh(value: Any, weight: Any) -> Any:
    return value * weight + (1 << WEIGHT_BITS - 1) >> WEIGHT_BITS


def blend(first: Array, second: Array, weight: Array) -> Array:
    return first + weigh(second - first, weight)  # type: ignore[no-any-return]


@cache
def colour_matrix(name: str, full_range: bool, reverse: bool) -> bytes:
    red, blue = _RED_AND_BLUE_IN_LUMA[name]
    shares = (blue, red) if reverse else (red, blue)
    black, luma_gain, chroma_gain = (0, 1, 1) if full_range else (16, 255 / 219, 255 / 224)
    outer = [2 * (1 - share) * chroma_gain for share in shares]
    middle = [-factor * share / (1 - red - blue) for factor, share in zip(outer, shares, strict=True)]
    one = 1 << WEIGHT_BITS + MATRIX_FRACTION_BITS - FRACTION_BITS
    luma, *chroma = (round(factor * one) for factor in (luma_gain, outer[0], *middle, outer[1]))
    # What black and no colour would add is taken off just as it was rounded, so that greys stay grey.
    base = (1 << MATRIX_FRACTION_BITS - 1) - weigh(black << FRACTION_BITS, luma)
    grey = [weigh(128 << FRACTION_BITS, factor) for factor in chroma]
    return MATRIX.pack(luma, *chroma, base - grey[0], base - grey[1] - grey[2], base - grey[3])
