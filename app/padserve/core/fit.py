"""Padding up to a size, in place of amounts."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from padserve.core.dialects import Pair
from padserve.core.dtypes import Array
from padserve.core.plan import OPEN
from padserve.core.schema import Schema, choice, is_list, read_as, read_integer, read_list
from padserve.errors import InvalidRequest

Side = Literal["start", "end", "center"]
Demand = int | list[int | None]
_Lengths = TypeVar("_Lengths", int, Array)
_DEMANDS = ("shape", "multiple", "max_shape")
_side = choice(Side, {"centre": "center"})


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


class Fit(Schema):
    """The target is `shape` (else the length as it is), rounded up to `multiple`, capped at `max_shape`."""

    shape: Annotated[Demand, _demand(0)] | None = None
    multiple: Annotated[Demand, _demand(1)] | None = None
    max_shape: Annotated[Demand, _demand(0)] | None = None
    align: Annotated[Side, _side] = "start"
    crop: Annotated[Side | bool, read_as(_read_crop, Side | bool)] = False

    @property
    def kept_side(self) -> str:
        return self.crop if isinstance(self.crop, str) else self.align

    def targets(self, shape: Sequence[int], axes: Sequence[int], axes_given: bool) -> list[int]:
        """The output's length on each of `axes`. It is `OPEN` where it depends on a length that is."""
        demands = [self._spread(key, len(axes), axes_given) for key in _DEMANDS]
        targets = []
        for axis, wanted, multiple, cap in zip(axes, *demands, strict=True):
            target = shape[axis] if wanted is None else wanted
            if target != OPEN:
                target += -target % (multiple or 1)
                target = target if cap is None else min(target, cap)
            if target < shape[axis] and not self.crop:
                raise InvalidRequest(
                    f"axis {axis} has length {shape[axis]}, past its target of {target}; set fit.crop to cut it", "fit"
                )
            targets.append(target)
        return targets

    def pair(self, length: int, target: int) -> Pair:
        room = target - length
        before = offset(self.align, room) if room >= 0 else -offset(self.kept_side, -room)
        return before, room - before

    def check_count(self, count: int, axes_given: bool) -> None:
        for key in _DEMANDS:
            self._spread(key, count, axes_given)

    def _spread(self, key: str, count: int, axes_given: bool) -> list[int | None]:
        demand = getattr(self, key)
        if isinstance(demand, list):
            if len(demand) != count:
                raise InvalidRequest(f"fit.{key} has {len(demand)} entries for {count} axes", f"fit.{key}")
            return [None if entry == -1 else entry for entry in demand]
        if demand is not None and count > 1 and not axes_given:
            raise InvalidRequest(
                f"fit.{key} is one number and the tensor has {count} axes: give axes, or a list", f"fit.{key}"
            )
        return [None if demand == -1 else demand] * count
