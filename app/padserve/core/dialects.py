"""How each framework lays out its amounts, and what it does with negative or wide ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from padserve.core.plan import OPEN, Axis, Mode
from padserve.core.schema import MAX_RANK, is_list, read_integer, read_list
from padserve.errors import InvalidRequest, TooLarge

Paddings = int | list[int] | list[list[int]]
Pair = tuple[int, int]
MAX_AMOUNT = 1 << 56
"""A pad and a crop may cancel out, but must still fit 64 bits once summed over layers."""


def read_paddings(value: Any) -> Paddings:
    """A number, a flat list or a list of rows. Which of them a dialect takes is settled later."""
    if type(value) is int or not is_list(value):
        return read_integer(value)
    if type(value) is np.ndarray and value.size <= 3 * MAX_RANK:
        value = value.tolist()
    if len(value) and type(value[0]) is not int and is_list(value[0]):
        return read_list(value, _read_row)
    return read_list(value, read_integer, 3 * MAX_RANK)


def _read_row(value: Any) -> list[int]:
    if not is_list(value) or not 1 <= len(value) <= 3:
        raise ValueError("must hold pairs of [before, after] (in the xla dialect, triples), or numbers alone")
    return list(map(read_integer, value))


def _pairs(paddings: Any, count: int) -> list[Pair] | None:
    return list(map(tuple, paddings)) if _has_rows_of(paddings, 2) else None


def _has_rows_of(paddings: Any, length: int) -> bool:
    return isinstance(paddings, list) and all(type(row) is list and len(row) == length for row in paddings)


def _low_high_interior(paddings: Any, count: int) -> list[Pair] | None:
    return [(low, high) for low, high, _ in paddings] if _has_rows_of(paddings, 3) else None


def _is_flat(paddings: Any) -> bool:
    return isinstance(paddings, list) and len(paddings) % 2 == 0 and not (paddings and isinstance(paddings[0], list))


def _broadcast(paddings: Any, count: int) -> list[Pair] | None:
    amounts: Any = [paddings] if isinstance(paddings, int) else paddings
    if amounts and type(amounts[0]) is int:
        return [(amounts[0], amounts[-1])] * count if len(amounts) <= 2 else None
    pairs = [(both, both) for (both,) in amounts] if _has_rows_of(amounts, 1) else _pairs(amounts, count)
    return pairs * count if pairs and len(pairs) == 1 else pairs


def _innermost_first(paddings: Any, count: int) -> list[Pair] | None:
    pairs = _pairs(paddings, count)
    return None if pairs is None else [(0, 0)] * (count - len(pairs)) + pairs[::-1]


def _begins_then_ends(paddings: Any, count: int) -> list[Pair] | None:
    if not _is_flat(paddings):
        return None
    return list(zip(paddings[: len(paddings) // 2], paddings[len(paddings) // 2 :], strict=True))


def _flat_last_first(paddings: Any, count: int) -> list[Pair] | None:
    if not _is_flat(paddings):
        return None
    return [(0, 0)] * (count - len(paddings) // 2) + list(zip(paddings[-2::-2], paddings[::-2], strict=True))


def _in_rows(amounts: list[Any], length: int) -> list[list[Any]]:
    return [amounts[index : index + length] for index in range(0, len(amounts), length)]


@dataclass(frozen=True)
class Dialect:
    name: str
    layout: str
    arrange: Callable[[Any, int], list[Pair] | None]
    """Pairs, outermost first, for this many axes; None if the amounts have another layout."""
    is_flat: bool = False
    has_interior: bool = False
    """Whether each axis has a third amount, which goes between neighbours."""
    takes_axes: bool = True
    crops: bool = True
    pads_before_cropping: tuple[Mode, ...] = ()
    widest: Mapping[Mode, int] = field(default_factory=dict)
    """By mode, the widest border, relative to the axis's length."""
    widest_follows_crop: bool = False

    def unchecked_pairs(self, paddings: Any, count: int) -> Any:
        """A quick guess at the pairs of unvalidated amounts. It counts only if it is two numbers for each axis."""
        is_sequence = type(paddings) is list or type(paddings) is tuple
        if self.is_flat:
            return self.arrange(list(paddings), count) if is_sequence else None
        if self.arrange is _broadcast and type(paddings) is int:
            return [(paddings, paddings)] * count
        if self.arrange is _broadcast and is_sequence and paddings and type(paddings[0]) is int:
            return [paddings] * count
        return paddings if self.arrange in (_broadcast, _pairs) else None

    def arranged(self, paddings: Paddings, count: int) -> list[Pair]:
        pairs = self.arrange(paddings, count)
        if pairs is None or len(pairs) != count:
            raise InvalidRequest(
                f"paddings {paddings} do not suit {count} axes: the {self.name} dialect takes {self.layout}", "paddings"
            )
        return pairs

    def pairs(self, paddings: Paddings, count: int) -> list[Pair]:
        pairs = self.arranged(paddings, count)
        if not self.crops and any(min(pair) < 0 for pair in pairs):
            raise InvalidRequest(f"paddings {paddings} are negative: the {self.name} dialect cannot crop", "paddings")
        return pairs

    def plan_axis(self, index: int, length: int, pair: Pair, mode: Mode) -> Axis:
        before, after = pair
        if length == OPEN:
            return Axis(OPEN, 0, OPEN, before, OPEN)
        size = length + before + after
        if size >= 0 and not (-MAX_AMOUNT <= before <= MAX_AMOUNT and -MAX_AMOUNT <= after <= MAX_AMOUNT):
            raise TooLarge(f"the amounts {list(pair)} of axis {index} are past the limit of 2^56", "paddings")
        if size < 0:
            raise InvalidRequest(f"paddings {list(pair)} leave axis {index} (length {length}) at {size}", "paddings")
        axis = Axis(length, 0, length, before, size)
        if mode == "constant" and before >= 0 and after >= 0:
            return axis
        if (before < 0 or after < 0) and not (mode in self.pads_before_cropping and axis.has_border):
            axis = axis.clipped()
        border = max(pair)
        if mode == "constant" or border <= 0:
            return axis
        if axis.kept == 0 and (size > 0 or mode not in self.pads_before_cropping):
            raise InvalidRequest(
                f"{mode} padding {list(pair)} of axis {index} (length {length}) has no element to copy from", "paddings"
            )
        if mode in self.widest:
            source = axis.kept if self.widest_follows_crop else length
            if border > (widest := source + self.widest[mode]):
                raise InvalidRequest(
                    f"the {self.name} dialect allows {mode} padding of at most {widest} on axis {index} "
                    f"({source} elements), not {border}",
                    "paddings",
                )
        return axis


def spread_axis(index: int, length: int, amounts: Sequence[int], mode: Mode) -> tuple[Axis, int]:
    """An axis with `[low, high, interior]` amounts, and the gap between the neighbours that show in its output."""
    low, high, gap = amounts
    if not 0 <= gap <= MAX_AMOUNT:
        raise InvalidRequest(f"the interior amount of axis {index} must be from 0 to 2^56, not {gap}", "paddings")
    if mode != "constant":
        raise InvalidRequest(f"the interior amount {gap} of axis {index} needs constant mode, not {mode}", "mode")
    spread = DIALECTS["xla"].plan_axis(index, length + max(length - 1, 0) * gap, (low, high), mode)
    if length == OPEN:
        return spread, 0
    first = -(-spread.start // (gap + 1))
    kept = max(0, -(-(spread.start + spread.kept) // (gap + 1)) - first) if spread.kept else 0
    if not kept:
        return Axis(length, 0, 0, 0, spread.size), 0
    before = spread.before + first * (gap + 1) - spread.start
    return Axis(length, first, kept, before, spread.size), gap if kept > 1 else 0


_MIRROR_LIMITS: dict[Mode, int] = {"reflect": -1, "symmetric": 0}
_PAIRS = "a [before, after] pair per axis"
DIALECTS = {
    dialect.name: dialect
    for dialect in [
        Dialect("numpy", "[before, after] pairs, one per axis or one for all, or one number", _broadcast),
        Dialect("tflite", _PAIRS, _pairs, crops=False, widest=_MIRROR_LIMITS),
        Dialect("armnn", _PAIRS, _pairs, crops=False, widest=_MIRROR_LIMITS),
        Dialect(
            "acl",
            "[before, after] pairs, innermost axis first, no more than the rank",
            _innermost_first,
            takes_axes=False,
            crops=False,
            widest=_MIRROR_LIMITS,
        ),
        Dialect(
            "onnx",
            "a flat list of each axis's begin, then each axis's end",
            _begins_then_ends,
            is_flat=True,
            widest={"reflect": -1},
            widest_follows_crop=True,
        ),
        Dialect(
            "torch",
            "a flat list of pairs, last axis first, no more than the rank",
            _flat_last_first,
            is_flat=True,
            takes_axes=False,
            pads_before_cropping=("reflect", "edge"),
            widest={"reflect": -1, "wrap": 0},
        ),
        Dialect("xla", "[low, high, interior] per axis", _low_high_interior, has_interior=True),
    ]
}
if TYPE_CHECKING:
    DialectName = str
else:
    DialectName = Literal[tuple(DIALECTS)]


def from_flat(amounts: Any, dialect_name: Any) -> Any:
    """Amounts that can only be written flat, as in a query or a tensor, in the layout that their dialect reads."""
    dialect = DIALECTS.get(str(dialect_name).strip().lower())
    if not isinstance(amounts, list) or not dialect or dialect.is_flat:
        return amounts
    length = 3 if dialect.has_interior else 2
    if len(amounts) % length and len(amounts) > 1:
        raise InvalidRequest(
            f"paddings has {len(amounts)} numbers, but the {dialect.name} dialect takes {length} for each axis",
            "paddings",
        )
    return _in_rows(amounts, length)
