"""All that is known of the requests that a model takes, from which fresh ones of any length are made."""

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.trials import Tensors
from padserve.probe.values import Draw, Integers, Style, Values, is_float

_MOST_ELEMENTS, _MOST_TOKENS = 1 << 21, 4200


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
    is_limited: bool = False
    """Whether it refuses the next length after those."""

    def near(self, length: float) -> int:
        place = bisect_left(self.taken, length)
        return min(self.taken[max(place - 1, 0) : place + 1], key=lambda taken: abs(taken - length))

    def __str__(self) -> str:
        return " and ".join(f"axis {axis} of {name}" for name, axis in self.slots)


Lengths = Mapping[Dimension, int]
Content = Mapping[Dimension, slice]
"""Where the content is, in a request that its client has padded."""
NONE: Mapping[Any, Any] = MappingProxyType({})


class Role(NamedTuple):
    """Of an input that describes others, and so follows from their lengths."""

    kind: str
    """One of `MADE_KEYS`."""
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
    """What the model is known to take. While other inputs are tried, it has these."""
    varied: Values
    hint: str | None = None
    """The role that its name or the samples suggest."""
    sampled: Sequence[Array] = ()
    is_optional: bool = False

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def is_one_number(self) -> bool:
        return self.shape in ([1], [1, 1]) and not self.dtype.hasobject

    def cast(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(values).astype(self.dtype)


@dataclass
class Recipe:
    inputs: dict[str, Input]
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
        draw = Draw(self.rng, style, self._length_of(lengths), self.rng.integers(1 << 30, size=rows).tolist())
        for name, each in self.inputs.items():
            shape = [rows, *self.shape_of(name, lengths)[1:]]
            if name in self.roles:
                values = self.roles[name].values(shape, lengths, content)
            else:
                values = (each.varied if varied is None or name in varied else each.safe)(draw, shape)
            request[name] = each.cast(values)
        return request

    def all_lengths(self, lengths: Lengths) -> dict[Dimension, int]:
        return {**{each: each.usual for each in self.dimensions}, **lengths}

    def shape_of(self, name: str, lengths: Lengths) -> list[int]:
        sizes = {slot: length for each, length in lengths.items() for slot in each.slots}
        return [sizes.get(Slot(name, axis), size) for axis, size in enumerate(self.inputs[name].shape)]

    def lengths_in(self, request: Tensors) -> dict[Dimension, int]:
        sent = {each: [slot for slot in each.slots if slot.name in request] for each in self.dimensions}
        return {each: request[slots[0].name].shape[slots[0].axis] if slots else 0 for each, slots in sent.items()}

    def elements(self, lengths: Lengths) -> int:
        """In one row of all inputs."""
        return sum(math.prod(self.shape_of(name, self.all_lengths(lengths))) for name in self.inputs)

    def is_small(self, lengths: Lengths) -> bool:
        """Enough to send. A token costs a model far more than a float does."""
        shapes = {name: self.shape_of(name, self.all_lengths(lengths)) for name in self.inputs}
        has_floats = any(each.is_float or each.dtype == np.int16 for each in self.inputs.values())
        longest = max((shapes[name][axis] for name, each in self.inputs.items() for axis in each.open_axes), default=0)
        return not longest or (self.elements(lengths) <= _MOST_ELEMENTS and (has_floats or longest <= _MOST_TOKENS))

    def may_send(self, lengths: Lengths) -> bool:
        """A sample may be large, and the lengths near its own must be tried all the same."""
        return self.is_small(lengths) or self.elements(lengths) <= 1.25 * self.elements({})

    def ragged_axes(self, name: str, among: Sequence[Dimension] | None = None) -> dict[int, Dimension]:
        """In ascending order."""
        dimensions = self.dimensions if among is None else among
        found = {slot.axis: each for each in dimensions for slot in each.slots if slot.name == name}
        return dict(sorted(found.items()))

    def content_of(self, dimension: Dimension) -> list[str]:
        """Its inputs that have no role."""
        return list(dict.fromkeys(name for name, _ in dimension.slots if name not in self.roles))

    def is_binary(self, name: str) -> bool:
        """Whether it is known to hold no more than 0 and 1, as token types do."""
        each = self.inputs[name]
        if each.sampled and not each.dtype.hasobject:
            return all(np.isin(row, (0, 1)).all() for row in each.sampled)
        return each.dtype.kind in "iub" and (not isinstance(each.varied, Integers) or each.varied.stop <= 2)

    def is_signal(self, dimension: Dimension) -> bool:
        """Whether it has one float a step, as a waveform does. A model may need thousands of those for one frame."""
        inputs = [self.inputs[name] for name, _ in dimension.slots if not self.inputs[name].hint]
        is_thin = all(math.prod(each.shape) <= 2 * max(each.shape) for each in inputs)
        return is_thin and bool(inputs) and all(each.is_float or each.dtype == np.int16 for each in inputs[:1])

    def _length_of(self, lengths: Lengths) -> int:
        """Until it is known which axes vary, the longest open one stands for them."""
        open_sizes = [each.shape[axis] for each in self.inputs.values() for axis in each.open_axes]
        return min(lengths.values(), default=max(open_sizes, default=1))
