"""What goes into a made-up tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from padserve.core.dtypes import Array, find_dtype

Style = Literal["plain", "low", "high"]
STYLES: tuple[Style, ...] = ("plain", "low", "high")
"""Plain noise lets wrong rules pass: its maximum is above a padding of 0, and no id follows itself. So low and high
floats have one sign, and low and high integers repeat."""
_WORDS = [b"cat", b"harbour", b"the old night watchman", b"rain", b"1"]


class Draw(NamedTuple):
    """What the inputs of one request share."""

    rng: np.random.Generator
    style: Style
    length: int
    """Its shortest length on an axis that varies."""
    picks: Sequence[int]
    """For each row, a number that chooses the sample to begin from."""


class Values(Protocol):
    def __call__(self, draw: Draw, shape: Sequence[int], /) -> Array: ...


@dataclass(frozen=True)
class Constant:
    value: float | bytes

    def __call__(self, draw: Draw, shape: Sequence[int]) -> Array:
        return np.full(shape, self.value)


def as_long(draw: Draw, shape: Sequence[int]) -> Array:
    return np.full(shape, draw.length)


def counting(draw: Draw, shape: Sequence[int]) -> Array:
    return np.broadcast_to(np.arange(shape[-1]), shape)


def words(draw: Draw, shape: Sequence[int]) -> Array:
    return np.array(_WORDS, object)[draw.rng.integers(len(_WORDS), size=shape)]


@dataclass(frozen=True)
class Integers:
    start: int
    stop: int

    def __call__(self, draw: Draw, shape: Sequence[int]) -> Array:
        rng, middle = draw.rng, (self.start + self.stop) // 2
        upper_half = rng.integers(middle, self.stop, (shape[0], *[1] * (len(shape) - 1)))
        if draw.style == "high":
            return np.broadcast_to(upper_half, shape)
        values = rng.integers(self.start, self.stop if draw.style == "plain" else min(self.start + 4, self.stop), shape)
        if len(shape) == 2 and self.start == 0 and self.stop > 2:
            values[:, [0, -1]] = upper_half  # A low id may be the model's own for padding, which ends no sentence.
        return values


def noise(draw: Draw, shape: Sequence[int]) -> Array:
    return _in_style(draw.rng.standard_normal(shape), draw)


def positive(draw: Draw, shape: Sequence[int]) -> Array:
    low, high = {"plain": (0.1, 1), "low": (0.1, 0.3), "high": (0.8, 1)}[draw.style]
    return draw.rng.uniform(low, high, shape)


@dataclass(frozen=True)
class Sampled:
    """Rows of samples, brought to the shape. Each keeps its first and last element, which may be special tokens."""

    rows: Sequence[Array]
    shuffled_axes: Sequence[int] = ()

    def __call__(self, draw: Draw, shape: Sequence[int]) -> Array:
        made = np.concatenate([self._row(draw, self.rows[pick % len(self.rows)], shape) for pick in draw.picks])
        return _in_style(made.astype(np.float64), draw) if is_float(made.dtype) and self.shuffled_axes else made

    def _row(self, draw: Draw, row: Array, shape: Sequence[int]) -> Array:
        for axis in range(1, row.ndim):
            have, wanted = row.shape[axis], shape[axis]
            inner = np.arange(1, have - 1) if have > 2 else np.arange(have)
            if axis in self.shuffled_axes:
                inner = draw.rng.choice(inner, {"plain": wanted, "low": 2, "high": 1}[draw.style])
                indexes = draw.rng.choice(inner, wanted)
            else:
                indexes = np.linspace(0, have - 1, wanted).round().astype(int).clip(inner[0], inner[-1])
            indexes[0], indexes[-1] = 0, have - 1
            row = row.take(indexes, axis)
        return row


def is_float(dtype: np.dtype[Any]) -> bool:
    return not dtype.hasobject and find_dtype(dtype).is_float


def finite_values(array: Array) -> Array:
    """Flat. Anything but a float is finite."""
    return array[np.isfinite(array)] if is_float(array.dtype) else array.ravel()


def _in_style(values: Array, draw: Draw) -> Array:
    """They also swell or fade along each axis, since steady noise keeps its mean when it is padded with itself."""
    if draw.style != "plain":
        values = (np.abs(values) + 2 * np.abs(values).mean()) * (1 if draw.style == "high" else -1)
    for axis in range(1, values.ndim):
        swell = np.linspace(0.5, 1.5, values.shape[axis])[:: draw.rng.choice([1, -1])]
        values = values * swell.reshape(-1, *[1] * (values.ndim - 1 - axis))
    return values
