"""How each framework lays out its amounts, and what it does with negative or wide ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from padserve.core.plan import OPEN, Axis, Mode
from padserve.core.schema import MAX_RANK, is_list, read_integer, read_list
from padserve.errors import InvalidRequest, TooLarge

Paddings = int | list[int] | list[list[int]]
Pair = tuple[int, int]
MAX_AMOUNT = 1 << 56
"""A pad and a crop may cancel out, but must still fit 64 bits once summed over layers."""


def read_paddings(value: Any) -> Paddings:
    """A number, a flat list or a list of pairs. Which of them a dialect takes is settled later."""
    if not is_list(value):
        return read_integer(value)
    if len(value) and is_list(value[0]):
        return read_list(value, _read_pair)
    return read_list(value, read_integer, 2 * MAX_RANK)


def _read_pair(value: Any) -> list[int]:
    if not is_list(value) or len(value) != 2:
        raise ValueError("must hold pairs of [before, after], or numbers alone")
    return [read_integer(value[0]), read_integer(value[1])]


def _pairs(paddings: Any, count: int) -> list[Pair] | None:
    nested = isinstance(paddings, list) and (not paddings or isinstance(paddings[0], list))
    return [(before, after) for before, after in paddings] if nested else None


def _is_flat(paddings: Any) -> bool:
    return isinstance(paddings, list) and len(paddings) % 2 == 0 and not (paddings and isinstance(paddings[0], list))


def _broadcast(paddings: Any, count: int) -> list[Pair] | None:
    amounts = [paddings] if isinstance(paddings, int) else paddings
    pairs = _pairs(amounts, count)
    if pairs is None:
        return [(amounts[0], amounts[-1])] * count if len(amounts) <= 2 else None
    return pairs * count if len(pairs) == 1 else pairs


def _innermost_first(paddings: Any, count: int) -> list[Pair] | None:
    pairs = _pairs(paddings, count)
    return None if pairs is None else [(0, 0)] * (count - len(pairs)) + pairs[::-1]


def _begins_then_ends(paddings: Any, count: int) -> list[Pair] | None:
    if not _is_flat(paddings):
        return None
    return list(zip(paddings[: len(paddings) // 2], paddings[len(paddings) // 2 :], strict=True))


def _flat_last_first(paddings: Any, count: int) -> list[Pair] | None:
    return _innermost_first(pair_up(paddings), count) if _is_flat(paddings) else None


def pair_up(amounts: list[Any]) -> list[list[Any]]:
    return [amounts[index : index + 2] for index in range(0, len(amounts), 2)]


@dataclass(frozen=True)
class Dialect:
    name: str
    layout: str
    arrange: Callable[[Any, int], list[Pair] | None]
    """Pairs, outermost first, for this many axes; None if the amounts have another layout."""
    is_flat: bool = False
    takes_axes: bool = True
    crops: bool = True
    pads_before_cropping: tuple[Mode, ...] = ()
    widest: Mapping[Mode, int] = field(default_factory=dict)
    """By mode, the widest border, relative to the axis's length."""
    widest_follows_crop: bool = False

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


_MIRROR_LIMITS: dict[Mode, int] = {"reflect": -1, "symmetric": 0}
_PAIRS = "a [before, after] pair per axis"
DIALECTS = {
    dialect.name: dialect
    for dialect in [
        Dialect("numpy", f"{_PAIRS}, one pair or one number", _broadcast),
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
    ]
}
if TYPE_CHECKING:
    DialectName = str
else:
    DialectName = Literal[tuple(DIALECTS)]


def from_flat(amounts: Any, dialect_name: Any) -> Any:
    """Amounts that can only be written flat, as in a query or a tensor, in the layout that their dialect reads."""
    dialect = DIALECTS.get(str(dialect_name).strip().lower())
    return pair_up(amounts) if isinstance(amounts, list) and dialect and not dialect.is_flat else amounts
