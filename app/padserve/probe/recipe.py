"""All that is known of the requests that a model takes, from which fresh ones of any length are made."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from padserve.core.dtypes import Array, find_dtype

LONGEST, LARGEST_ID = 512, 99
"""No length or id past these is sent, unless a sample has one. On CUDA, an index out of range can stop a model."""
MOST_ELEMENTS = 1 << 21
"""In one row of a made-up request."""
_WORDS = [b"cat", b"harbour", b"the old night watchman", b"rain", b"1"]
NONE: Mapping[Any, Any] = MappingProxyType({})
Tensors = dict[str, Array]
Style = Literal["plain", "low", "high"]
STYLES: tuple[Style, ...] = ("plain", "low", "high")
"""Plain noise lets wrong rules pass: its maximum is above a padding of 0, and no id follows itself. So low and high
floats have one sign, and low and high integers repeat."""


class Draw(NamedTuple):
    """What the inputs of one request share while their values are drawn."""

    rng: np.random.Generator
    style: Style
    length: int
    """The request's shortest length on an axis that varies."""
    picks: Sequence[int]
    """For each row, a number that chooses the sample to begin from."""


Values = Callable[[Draw, Sequence[int]], Array]
"""Fills a tensor of a given shape."""


@dataclass(frozen=True)
class Constant:
    value: float | bytes

    def __call__(self, draw: Draw, shape: Sequence[int]) -> Array:
        return np.full(shape, self.value)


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


def own_length(draw: Draw, shape: Sequence[int]) -> Array:
    return np.full(shape, draw.length)


def counting(draw: Draw, shape: Sequence[int]) -> Array:
    return np.broadcast_to(np.arange(shape[-1]), shape)


def words(draw: Draw, shape: Sequence[int]) -> Array:
    return np.array(_WORDS, object)[draw.rng.integers(len(_WORDS), size=shape)]


def noise(draw: Draw, shape: Sequence[int]) -> Array:
    return _in_style(draw.rng.standard_normal(shape), draw)


def positive(draw: Draw, shape: Sequence[int]) -> Array:
    low, high = {"plain": (0.1, 1), "low": (0.1, 0.3), "high": (0.8, 1)}[draw.style]
    return draw.rng.uniform(low, high, shape)


def _in_style(values: Array, draw: Draw) -> Array:
    """Applies the style, and a slope along each axis: level noise would keep its mean when padded with itself."""
    if draw.style != "plain":
        values = (np.abs(values) + 2 * np.abs(values).mean()) * (1 if draw.style == "high" else -1)
    for axis in range(1, values.ndim):
        swell = np.linspace(0.5, 1.5, values.shape[axis])[:: draw.rng.choice([1, -1])]
        values = values * swell.reshape(-1, *[1] * (values.ndim - 1 - axis))
    return values


def is_float(dtype: np.dtype[Any]) -> bool:
    return not dtype.hasobject and find_dtype(dtype).is_float


def finite_values(array: Array) -> Array:
    """The finite elements, as a flat array. Anything but a float is finite."""
    return array[np.isfinite(array)] if is_float(array.dtype) else array.ravel()


class Slot(NamedTuple):
    """An axis of an input."""

    name: str
    axis: int


@dataclass(eq=False)
class Dimension:
    """Axes whose length varies, and is the same for all of them."""

    slots: list[Slot]
    usual: int
    taken: Sequence[int] = ()
    """The lengths that the model takes, as far as they were tried: a range, or a list of a few."""

    def near(self, length: float) -> int:
        """The length closest to this one that the model takes."""
        place = bisect_left(self.taken, length)
        return min(self.taken[max(place - 1, 0) : place + 1], key=lambda taken: abs(taken - length))

    def __str__(self) -> str:
        return " and ".join(f"axis {axis} of {name}" for name, axis in self.slots)


Lengths = Mapping[Dimension, int]
Content = Mapping[Dimension, slice]
"""Where the content is, in a request that its client has padded."""


class Role(NamedTuple):
    """What an input says about others. Its values then follow from their lengths."""

    kind: str
    """The file's key for it: `mask`, `positions`, `lengths` or `fractions`."""
    dimensions: tuple[Dimension, ...]
    can_be_made: bool = True
    marks: tuple[float, float] = (1, 0)
    """A mask's values on the content and on the padding."""

    def values(self, shape: Sequence[int], lengths: Lengths, content: Content) -> Array:
        spans = [content.get(each, slice(0, lengths[each])) for each in self.dimensions]
        count = spans[0].stop - spans[0].start
        if self.kind in ("lengths", "fractions"):
            return np.full(shape, count if self.kind == "lengths" else count / lengths[self.dimensions[0]])
        values = np.full(shape, self.marks[1])
        values[:, *spans] = self.marks[0] if self.kind == "mask" else np.arange(count)
        return values


@dataclass
class Input:
    dtype: np.dtype[Any]
    shape: list[int]
    """Of one row, at the usual lengths."""
    open_axes: list[int]
    safe: Values
    """What the model is known to take. While other inputs are tried, this one has these values."""
    varied: Values
    sampled: Sequence[Array]
    """Its rows in the samples."""
    largest: int = 1
    """For integers, the largest that the model is known to take."""
    hint: str | None = None
    """The role that its name or the samples suggest, or `types` for token types."""
    is_optional: bool = False

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def is_one_number(self) -> bool:
        return self.shape in ([1], [1, 1]) and not self.dtype.hasobject

    @property
    def is_binary(self) -> bool:
        """Whether it holds no more than 0 and 1, as masks and token types do."""
        return self.dtype.kind in "iub" and self.largest <= 1

    @property
    def is_signal(self) -> bool:
        """Whether it holds measurements, such as sound or pixels, and not ids."""
        return self.is_float or self.dtype == np.int16

    def cast(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(values).astype(self.dtype)


@dataclass
class Recipe:
    inputs: dict[str, Input]
    samples: Sequence[Tensors]
    rng: np.random.Generator
    dimensions: list[Dimension] = field(default_factory=list)
    roles: dict[str, Role] = field(default_factory=dict)

    def make(
        self,
        lengths: Lengths = NONE,
        rows: int = 1,
        style: Style = "plain",
        varied: Collection[str] | None = None,
        content: Content = NONE,
    ) -> Tensors:
        """A request, with the usual lengths where none are given. By default all inputs are varied."""
        lengths, request = self.all_lengths(lengths), {}
        # Until it is known which axes vary, the longest open one stands for them.
        open_sizes = [each.shape[axis] for each in self.inputs.values() for axis in each.open_axes]
        length = min(lengths.values(), default=max(open_sizes, default=1))
        draw = Draw(self.rng, style, length, self.rng.integers(1 << 30, size=rows).tolist())
        for name, each in self.inputs.items():
            shape = [rows, *self._shape_of(name, lengths)[1:]]
            if name in self.roles:
                values = self.roles[name].values(shape, lengths, content)
            else:
                values = (each.varied if varied is None or name in varied else each.safe)(draw, shape)
            request[name] = each.cast(values)
        return request

    def all_lengths(self, lengths: Lengths) -> dict[Dimension, int]:
        return {**{each: each.usual for each in self.dimensions}, **lengths}

    def lengths_in(self, request: Tensors) -> dict[Dimension, int]:
        """The request's length on each dimension, or 0 where it has none of that dimension's inputs."""
        sent = {each: [slot for slot in each.slots if slot.name in request] for each in self.dimensions}
        return {each: request[slots[0].name].shape[slots[0].axis] if slots else 0 for each, slots in sent.items()}

    def elements(self, lengths: Lengths = NONE) -> int:
        """The number of elements in one row of all inputs."""
        return sum(math.prod(self._shape_of(name, self.all_lengths(lengths))) for name in self.inputs)

    def sampled_lengths(self, slots: Sequence[Slot]) -> list[int]:
        return [row.shape[axis] for name, axis in slots for row in self.inputs[name].sampled]

    def longest(self, slots: Sequence[Slot]) -> int:
        """The longest that these axes may be sent."""
        return max([LONGEST, *self.sampled_lengths(slots)])

    def may_send(self, dimension: Dimension, length: int) -> bool:
        is_small = self.elements({dimension: length}) <= max(MOST_ELEMENTS, 1.25 * self.elements())
        return 0 < length <= self.longest(dimension.slots) and is_small

    def ragged_axes(self, name: str, among: Sequence[Dimension] | None = None) -> dict[int, Dimension]:
        """An input's axes that vary, in ascending order."""
        dimensions = self.dimensions if among is None else among
        found = {slot.axis: each for each in dimensions for slot in each.slots if slot.name == name}
        return dict(sorted(found.items()))

    def is_waveform(self, dimension: Dimension) -> bool:
        """Whether it has about one measurement a step. A model may need thousands of those for one frame."""
        inputs = [self.inputs[name] for name, _ in dimension.slots if not self.inputs[name].hint]
        is_thin = all(math.prod(each.shape) <= 2 * max(each.shape) for each in inputs)
        return is_thin and bool(inputs) and inputs[0].is_signal

    def _shape_of(self, name: str, lengths: Lengths) -> list[int]:
        sizes = {slot: length for each, length in lengths.items() for slot in each.slots}
        return [sizes.get(Slot(name, axis), size) for axis, size in enumerate(self.inputs[name].shape)]
