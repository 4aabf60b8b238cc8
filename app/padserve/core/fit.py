"""Padding up to a size, in place of amounts."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import model_validator

from padserve.core.dialects import Pair
from padserve.core.dtypes import Array
from padserve.core.plan import OPEN
from padserve.core.schema import Boolean, Schema, choice, for_each_axis, is_list, read_as, read_integer, read_list
from padserve.errors import InvalidRequest

Side = Literal["start", "end", "center"]
Demand = int | list[int | None]
_Lengths = TypeVar("_Lengths", int, Array)
_SIZES = frozenset({"shape", "min_shape", "multiple", "remainder", "buckets", "max_shape"})
_MOST_BUCKETS = 4096
_side = choice(Side, {"centre": "center"})
Alignment = Annotated[Side, _side]


def _demand(least: int) -> Any:
    def read_entry(value: Any) -> int | None:
        entry = None if value is None else read_integer(value)
        if entry is not None and entry != -1 and entry < least:
            raise ValueError(f"must be at least {least} (or -1 for no demand), not {entry}")
        return entry

    return read_as(lambda value: read_list(value, read_entry) if is_list(value) else read_entry(value), Demand)


def _read_crop(value: Any) -> Any:
    return value if isinstance(value, bool) else _side.func(value)  # type: ignore[call-arg]


def offset(side: str, room: _Lengths) -> _Lengths:
    """How much of `room` comes before content that sits at `side`."""
    return room * 0 if side == "start" else room if side == "end" else room // 2


def _read_buckets(value: Any) -> list[int]:
    buckets = read_list(value, read_integer, None) if is_list(value) else [read_integer(value)]
    if not 0 < len(buckets) <= _MOST_BUCKETS:
        raise ValueError(f"has {len(buckets)} lengths, but needs from 1 to {_MOST_BUCKETS}")
    if min(buckets) < 0:
        raise ValueError(f"must hold lengths of at least 0, not {min(buckets)}")
    return sorted(buckets)


class Fit(Schema):
    """The target starts as `shape`, else the length as it is. It is raised to `min_shape`, made `square`, rounded up to
    `multiple` (plus `remainder`) or to `buckets`, and capped at `max_shape`."""

    shape: Annotated[Demand, _demand(0)] | None = None
    min_shape: Annotated[Demand, _demand(0)] | None = None
    square: Boolean = False
    multiple: Annotated[Demand, _demand(1)] | None = None
    remainder: Annotated[Demand, _demand(0)] | None = None
    buckets: Annotated[list[int], read_as(_read_buckets, list[int])] | None = None
    max_shape: Annotated[Demand, _demand(0)] | None = None
    align: Alignment = "start"
    crop: Annotated[Side | bool, read_as(_read_crop, Side | bool)] = False

    @property
    def kept_side(self) -> str:
        return self.crop if isinstance(self.crop, str) else self.align

    def demands(self, axes: Sequence[int], axes_given: bool) -> "Demands":
        self.check_count(len(axes), axes_given)
        sizes = (self.shape, self.min_shape, self.multiple, self.remainder, self.max_shape)
        wanted, least, multiples, remainders, caps = [_entries(demand, axes) for demand in sizes]
        for axis, remainder in remainders.items():
            # One number passes over the axes that have no multiple.
            if remainder >= multiples.get(axis, 1 if isinstance(self.remainder, list) else remainder + 1):
                raise InvalidRequest(
                    f"fit.remainder {remainder} must be less than its multiple, {multiples.get(axis, 1)}",
                    "fit.remainder",
                )
        steps = [(axis, multiple, remainders.get(axis, 0)) for axis, multiple in multiples.items()]
        limits = list(wanted.items()), list(least.items()), steps, list(caps.items())
        return Demands(self, axes, axes_given, self.buckets, *limits)

    def targets(self, shape: Sequence[int], axes: Sequence[int], axes_given: bool) -> list[int]:
        """The output's length on each of `axes`."""
        targets = self.demands(axes, axes_given).targets(shape)
        return [targets[axis] for axis in axes]

    def pair(self, length: int, target: int) -> Pair:
        room = target - length
        before = offset(self.align, room) if room >= 0 else -offset(self.kept_side, -room)
        return before, room - before

    def check_count(self, count: int, axes_given: bool) -> None:
        for key in sorted(_SIZES.intersection(self.model_fields_set)):
            demand, field = getattr(self, key), f"fit.{key}"
            if isinstance(demand, list) and key != "buckets":
                for_each_axis(demand, count, field)
            elif demand is not None and count > 1 and not axes_given:
                what, advice = ("for all of axes", "") if key == "buckets" else ("one number", ", or a list")
                raise InvalidRequest(f"{field} is {what} and the tensor has {count} axes: give axes{advice}", field)

    @model_validator(mode="after")
    def _take_one_rounding(self) -> Self:
        if self.buckets and self.multiple is not None:
            raise InvalidRequest("give buckets or multiple, not both", "buckets")
        if self.remainder is not None and self.multiple is None:
            raise InvalidRequest(f"remainder {self.remainder} needs a multiple", "remainder")
        return self


class Demands(NamedTuple):
    """What a fit asks of some axes. Each entry of a list begins with its axis."""

    fit: Fit
    axes: Sequence[int]
    axes_given: bool
    buckets: list[int] | None
    wanted: list[tuple[int, int]]
    least: list[tuple[int, int]]
    steps: list[tuple[int, int, int]]
    """`(axis, multiple, remainder)`."""
    caps: list[tuple[int, int]]

    def targets(self, shape: Sequence[int]) -> list[int]:
        """The output's shape. A length is `OPEN` where it depends on one that is."""
        fit, axes, axes_given, buckets, wanted, least, steps, caps = self
        targets = list(shape)
        for axis, length in wanted:
            targets[axis] = length
        for axis, length in least:
            targets[axis] = OPEN if targets[axis] == OPEN else max(targets[axis], length)
        if fit.square and axes:
            sides = [targets[axis] for axis in axes]
            side = OPEN if OPEN in sides else max(sides)
            if not axes_given and len(axes) > 2:
                _refuse_squaring_channels(shape, side)
            for axis in axes:
                targets[axis] = side
        for axis, multiple, remainder in steps:
            if targets[axis] != OPEN:
                targets[axis] += (remainder - targets[axis]) % multiple
        if buckets:
            for axis in axes:
                if targets[axis] != OPEN:
                    targets[axis] = buckets[min(bisect_left(buckets, targets[axis]), len(buckets) - 1)]
        for axis, cap in caps:
            targets[axis] = min(targets[axis], cap)
        for axis in axes:
            if OPEN < targets[axis] < shape[axis] and not fit.crop:
                raise InvalidRequest(
                    f"axis {axis} has length {shape[axis]}, past its target of {targets[axis]}; set fit.crop to cut it",
                    "fit",
                )
        return targets

    def pairs(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], list[Pair]]:
        """The input's shape, and the amounts of every axis.

        In that shape, a length that is `OPEN`, or whose target is, is replaced by its target.
        """
        targets, pairs = self.targets(shape), [(0, 0)] * len(shape)
        if OPEN in shape:
            shape = tuple(
                target if OPEN in (length, target) else length for length, target in zip(shape, targets, strict=True)
            )
        for axis in self.axes:
            pairs[axis] = self.fit.pair(shape[axis], targets[axis])
        return shape, pairs


def _refuse_squaring_channels(shape: Sequence[int], side: int) -> None:
    for axis, length in enumerate(shape):
        if 0 < length <= 4 and side >= 16 * length:
            raise InvalidRequest(
                f"without axes, fit.square would pad axis {axis} of shape {list(shape)} from {length} to {side} too; "
                "give axes, such as [0, 1] for a picture with its channels last or [-2, -1] for one with them first",
                "axes",
            )


def _entries(demand: Demand | None, axes: Sequence[int]) -> dict[int, int]:
    """Each axis of which something is demanded, and what."""
    if demand is None:
        return {}
    each = demand if isinstance(demand, list) else [demand] * len(axes)
    return {axis: entry for axis, entry in zip(axes, each, strict=True) if entry is not None and entry != -1}
