"""Which part of a padded tensor, perhaps enlarged or shrunk since, overlaps its content."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any

from padserve.core.numbers import read_number
from padserve.core.paddings import Paddings
from padserve.core.plan import OPEN
from padserve.core.schema import Axes, Schema, for_each_axis, is_list, read_as, read_integer, read_list, resolve_axes
from padserve.errors import InvalidRequest

_LARGEST_DENOMINATOR = 1_000_000


def _read_scale(value: Any) -> Fraction:
    number = value if isinstance(value, Fraction) else read_number(value)
    if isinstance(number, bool) or not 0 < number < math.inf:
        raise ValueError(f"must be positive and finite, not {number}")
    return Fraction(number).limit_denominator(_LARGEST_DENOMINATOR) if isinstance(number, float) else Fraction(number)


def _read_scales(value: Any) -> Fraction | list[Fraction]:
    return read_list(value, _read_scale) if is_list(value) else _read_scale(value)


Scales = Annotated[Any, read_as(_read_scales, float | list[float])]
"""A `Fraction`, or a list of them."""


def _read_pair(value: Any) -> list[int]:
    if not is_list(value) or len(value) != 2:
        raise ValueError("must hold a [before, after] pair for each axis, or a list of such pairs for each item")
    return [read_integer(value[0]), read_integer(value[1])]


def _is_for_items(paddings: Any) -> bool:
    first = paddings[0] if is_list(paddings) and len(paddings) else None
    return first is not None and is_list(first) and (not len(first) or is_list(first[0]))


def _read_pairs(value: Any) -> Paddings:
    pairs = read_list(value, _read_pair)
    remembers = isinstance(value, Paddings) and len(value.lengths) == len(pairs)  # Its owner may have added a pair.
    return Paddings.of(pairs, value.lengths, value.is_of_canvas) if remembers else Paddings(pairs)


def _read_paddings(value: Any) -> Paddings | list[Paddings]:
    return read_list(value, _read_pairs, None) if _is_for_items(value) else _read_pairs(value)


class Unpadding(Schema):
    paddings: Annotated[Any, read_as(_read_paddings, list[Any])]
    scale: Scales = Fraction(1)
    axes: Axes | None = None

    @property
    def is_for_items(self) -> bool:
        return _is_for_items(self.paddings)

    def content(self, shape: Sequence[int]) -> tuple[slice, ...]:
        return content_of(shape, self.paddings, self.scale, self.axes)

    def contents(self, shape: Sequence[int]) -> list[tuple[slice, ...]]:
        """Where the content lies in each item of a batch of this shape."""
        if tuple(shape[:1]) != (len(self.paddings),):
            raise InvalidRequest(
                f"paddings are for {len(self.paddings)} items, but the batch has shape {list(shape)}", "paddings"
            )
        return [content_of(shape[1:], pairs, self.scale, self.axes) for pairs in self.paddings]


def content_of(
    shape: Sequence[int], pairs: Paddings, scale: Fraction | list[Fraction], axes: Sequence[int] | None
) -> tuple[slice, ...]:
    if len(pairs) > len(shape) if axes is None else len(pairs) != len(axes):
        room = f"shape {list(shape)}" if axes is None else f"axes {list(axes)}"
        raise InvalidRequest(f"paddings has {len(pairs)} pairs for {room}", "paddings")
    index = [slice(None)] * len(shape)
    chosen, scales = resolve_axes(axes, len(shape)), for_each_axis(scale, len(pairs), "scale")
    for number, (axis, pair, factor) in enumerate(zip(chosen, pairs, scales, strict=False)):
        before, after = [max(amount, 0) * factor.numerator // factor.denominator for amount in pair]
        if pairs.lengths and (before or after or pairs.is_of_canvas):
            _check_length(shape, axis, pairs.lengths[number], factor)
        if before + after > shape[axis]:
            raise InvalidRequest(
                f"paddings {pair} at scale {factor} cut {before + after} from axis {axis}, which has {shape[axis]}",
                "paddings",
            )
        index[axis] = slice(before, shape[axis] - after)
    return tuple(index)


def _check_length(shape: Sequence[int], axis: int, padded: int, scale: Fraction) -> None:
    """Refuses an axis that is not within 1 of the scaled padded length. A model may round that either way."""
    if padded != OPEN and abs(shape[axis] * scale.denominator - padded * scale.numerator) > scale.denominator:
        raise InvalidRequest(
            f"axis {axis} of shape {list(shape)} has length {shape[axis]}, but its paddings are for a padded length "
            f"of {padded} at scale {scale}; give axes to say where the padded axes are, or scale if they were resized",
            "axes",
        )
