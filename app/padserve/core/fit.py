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

    def demands(self, count: int, axes_given: bool) -> "Demands":
        """For this many axes."""
        self.check_count(count, axes_given)
        sizes = (self.shape, self.min_shape, self.multiple, self.remainder, self.max_shape)
        wanted, least, multiples, remainders, caps = [_entries(demand, count) for demand in sizes]
        for index, remainder in remainders.items():
            # One number passes over the axes that have no multiple.
            if remainder >= multiples.get(index, 1 if isinstance(self.remainder, list) else remainder + 1):
                raise InvalidRequest(
                    f"fit.remainder {remainder} must be less than its multiple, {multiples.get(index, 1)}",
                    "fit.remainder",
                )
        steps = [(index, multiple, remainders.get(index, 0)) for index, multiple in multiples.items()]
        return Demands(self, list(wanted.items()), list(least.items()), steps, list(caps.items()))

    def targets(self, shape: Sequence[int], axes: Sequence[int], axes_given: bool) -> list[int]:
        return self.demands(len(axes), axes_given).targets(shape, axes)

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
    """What a fit asks of each of some axes, by the axis's place among them."""

    fit: Fit
    wanted: list[tuple[int, int]]
    least: list[tuple[int, int]]
    steps: list[tuple[int, int, int]]
    """With the multiple and the remainder."""
    caps: list[tuple[int, int]]

    def targets(self, shape: Sequence[int], axes: Sequence[int]) -> list[int]:
        """The output's length on each of `axes`. It is `OPEN` where it depends on a length that is."""
        fit, wanted, least, steps, caps = self
        targets = [shape[axis] for axis in axes]
        for index, length in wanted:
            targets[index] = length
        for index, length in least:
            targets[index] = OPEN if targets[index] == OPEN else max(targets[index], length)
        if fit.square and targets:
            targets = [OPEN if OPEN in targets else max(targets)] * len(targets)
        for index, multiple, remainder in steps:
            if targets[index] != OPEN:
                targets[index] += (remainder - targets[index]) % multiple
        if buckets := fit.buckets:
            targets = [n if n == OPEN else buckets[min(bisect_left(buckets, n), len(buckets) - 1)] for n in targets]
        for index, cap in caps:
            targets[index] = min(targets[index], cap)
        for index, axis in enumerate(axes):
            if OPEN < targets[index] < shape[axis] and not fit.crop:
                raise InvalidRequest(
                    f"axis {axis} has length {shape[axis]}, past its target of {targets[index]}; "
                    "set fit.crop to cut it",
                    "fit",
                )
        return targets


def _entries(demand: Demand | None, count: int) -> dict[int, int]:
    """Each place at which something is demanded, and what."""
    if demand is None:
        return {}
    each = demand if isinstance(demand, list) else [demand] * count
    return {index: entry for index, entry in enumerate(each) if entry is not None and entry != -1}
