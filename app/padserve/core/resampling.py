"""What backends see of a letterbox, and the integer arithmetic that makes them all agree.

A level is blended along x and then along y, with 6 bits of fraction and weights of 15 bits, and then rounded. That is
at most 0.54 from the exact value, and is what one rounding multiply of AVX2 or NEON computes.
"""

from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array

FRACTION_BITS, WEIGHT_BITS = 6, 15
LEVELS = 256
Size = tuple[int, int]
"""Height, then width."""


class LetterboxPlan(NamedTuple):
    source: Size
    scaled: Size
    canvas: Size
    corner: Size
    """Where the scaled picture begins on the canvas."""
    channels: int
    width: int
    """Bytes in an output element: 1, 2 or 4."""
    planar: bool
    reversed: bool
    """Whether the first and third channels change places."""
    table: bytes
    """The stored element for each level of each output channel."""
    affine: bytes
    """For float32, each channel's scale and then each one's bias, which give just what the table holds. Else empty."""
    border: bytes
    """A level for each output channel."""

    @property
    def input_bytes(self) -> int:
        return self.source[0] * self.source[1] * self.channels

    @property
    def output_bytes(self) -> int:
        return self.canvas[0] * self.canvas[1] * self.channels * self.width


def taps(source: int, scaled: int) -> tuple[Array, Array]:
    """For each scaled index, the source index at or before its centre, and the weight of the next one."""
    centres = np.maximum((2 * np.arange(scaled) + 1) * source - scaled, 0)
    index, rest = np.divmod(centres, 2 * scaled)
    return index, np.where(index + 1 < source, (rest << WEIGHT_BITS) // (2 * scaled), 0)


def blend(first: Array, second: Array, weight: Array) -> Array:
    return first + ((second - first) * weight + (1 << WEIGHT_BITS - 1) >> WEIGHT_BITS)  # type: ignore[no-any-return]
