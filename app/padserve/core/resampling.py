"""What backends see of a letterbox, and the integer arithmetic that makes them all agree.

Without antialiasing, a level is blended along x and then along y, with 6 bits of fraction and weights of 15 bits, and
then rounded. That is at most 0.54 from the exact value, and is what one rounding multiply of AVX2 or NEON computes.
Y, U and V are not rounded but go through the colour matrix, by the same multiply.

With antialiasing, the arithmetic is Pillow's. A filter, which widens by the scale where the picture shrinks, weighs
the pixels in its reach. The weights are made to sum to 1 and are rounded to 22 bits. The picture is filtered along x
and then along y, and each pass rounds and clips to a byte. YUV is converted before it is filtered.
"""

import math
import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.frames import Channel, Size, Strides, array_shape, find_channels
from padserve.core.memory import Memory, as_bytes
from padserve.errors import TooLarge

FRACTION_BITS, WEIGHT_BITS, MATRIX_FRACTION_BITS = 6, 15, 4
FILTER_BITS = 22
FILTER_RADII = {"linear": 1, "cubic": 2, "lanczos": 3}
"""How many pixels each antialiasing filter reaches to either side, before it widens."""
_LONGEST_FILTERED_SIDE = 1 << 20
"""Of a picture that is antialiased. Its weights take some tens of bytes for each pixel of a side."""
_MOST_PIXELS_BETWEEN_PASSES = 1 << 30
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
    filter_radius: int
    """Names the antialiasing filter, as in `FILTER_RADII`. It is 0 without antialiasing."""
    matrix: bytes
    """A `MATRIX` for YUV. Else empty."""
    width: int
    """Bytes in an output element: 1, 2 or 4."""
    planar: bool
    """Whether the output has its channels first."""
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

    def check_filter_limits(self) -> None:
        """A picture that grows along x and shrinks along y is larger between the passes than before or after."""
        if (side := max(self.source)) > _LONGEST_FILTERED_SIDE:
            raise TooLarge(f"a side of {side} pixels is past the limit of 2^20 for antialiasing", "antialias")
        if self.source[0] * self.canvas[1] <= _MOST_PIXELS_BETWEEN_PASSES:
            return
        for _, height, scaled_height, _, _, width, scaled_width, _ in WINDOW.iter_unpack(self.windows):
            rows = min(height * min(self.canvas[0], scaled_height) // scaled_height, self.source[0])
            columns = min(scaled_width, self.canvas[1])
            if rows * columns > _MOST_PIXELS_BETWEEN_PASSES and scaled_width > width and scaled_height < height:
                raise TooLarge(
                    f"antialiasing would first widen {rows} rows to {columns} pixels, past the limit of 2^30 in all",
                    "antialias",
                )

    def filter_weights(self, axis: int, canvas: int, indices: Array) -> tuple[Array, Array]:
        """For each of these indices of a canvas, which must show the picture: the source indices, and their weights."""
        start, side, scaled, corner = WINDOW.unpack_from(self.windows, canvas * WINDOW.size)[4 * axis : 4 * axis + 4]
        scale = side / scaled
        widening = max(scale, 1.0)
        centres, reach = (indices[:, None] - corner + 0.5) * scale, self.filter_radius * widening
        first = (centres - reach + 0.5).astype(np.int64).clip(max(-start, 0))
        end = (centres + reach + 0.5).astype(np.int64).clip(None, min(side, self.source[axis] - start))
        sources = first + np.arange((end - first).max())
        weights = _filter(self.filter_radius, np.abs((sources - centres + 0.5) * (1 / widening))) * (sources < end)
        weights /= weights.cumsum(axis=1)[:, -1:]  # `sum` would add in pairs, and round differently.
        rounded = (weights * (1 << FILTER_BITS) + np.copysign(0.5, weights)).astype(np.int64)
        return start + np.minimum(sources, end - 1), rounded


def _filter(radius: int, distance: Array) -> Array:
    if radius == FILTER_RADII["linear"]:
        value = 1 - distance
    elif radius == FILTER_RADII["cubic"]:
        near = (1.5 * distance - 2.5) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
        value = np.where(distance < 1, near, far)
    else:
        value = np.sinc(distance) * np.sinc(distance / 3)
    return np.where(distance < radius, value, 0)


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
