"""How far an answer from a batch is from the answer alone. The gateway's proof, `verify` and `probe` all measure so."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from padserve.core.dtypes import Array, find_dtype

DEFAULT_TOLERANCE = 0.02
BFLOAT16_TOLERANCE = 0.05
_PIECE_ELEMENTS = 1 << 16
"""Compared at a time, which bounds the memory that a comparison takes."""


class Difference(NamedTuple):
    """Between the two answers' values of one output."""

    relative: float
    """The largest `|a - b| / max(|a|, floor)` of any element. It is infinite for any change to what is not a float.

    `a` is the answer alone, and `floor` the lesser of 1 and its largest finite magnitude. Each element is held to its
    own size, so a huge one, such as a logit of -1e9, hides no change in the others.
    """
    absolute: float
    mismatch: str | None = None
    """Where the two have not the same shape or dtype: what they have."""
    default_tolerance: float = DEFAULT_TOLERANCE
    """It is wider where the values of both answers all fit bfloat16, since a model in that type rounds so coarsely."""

    def allowed(self, tolerance: float | None) -> float:
        """The largest `relative` that passes. None stands for the default."""
        return self.default_tolerance if tolerance is None else tolerance


def compare(alone: Mapping[str, Array], other: Mapping[str, Array]) -> dict[str, Difference]:
    """The difference of each output that either answer has."""
    return {name: _difference(alone.get(name), other.get(name)) for name in {**alone, **other}}


def compare_parameters(
    alone: Mapping[str, Any], other: Mapping[str, Any], ignored: Collection[str] = ()
) -> dict[str, Difference]:
    """An infinite difference, under the key `parameters.NAME`, for each parameter on which two replies disagree."""
    return {
        f"parameters.{name}": Difference(math.inf, math.inf)
        for name in {**alone, **other}
        if name not in ignored and (name not in alone or name not in other or alone[name] != other[name])
    }


def worst(differences: Mapping[str, Difference]) -> tuple[str, Difference]:
    """The difference of two answers is that of their worst output."""
    return max(differences.items(), key=lambda item: (item[1].relative, item[1].mismatch is not None))


def failing(differences: Mapping[str, Difference], tolerance: float | None) -> tuple[str, Difference] | None:
    """The worst output that is past its tolerance, if any is. None stands for each output's default."""
    failures = {name: each for name, each in differences.items() if each.relative > each.allowed(tolerance)}
    return worst(failures) if failures else None


def _difference(alone: Array | None, other: Array | None) -> Difference:
    if alone is None or other is None or (alone.shape, alone.dtype) != (other.shape, other.dtype):
        return Difference(math.inf, math.inf, f"{_describe(alone)} alone, and {_describe(other)} in a batch")
    if alone.dtype.hasobject:
        return Difference(0, 0) if np.array_equal(alone, other) else Difference(math.inf, math.inf)
    dtype = find_dtype(alone.dtype)
    if dtype.is_float or dtype.is_complex:
        with np.errstate(all="ignore"):
            return _float_difference(alone, other)
    gap = max(map(_integer_gap, _pieces(alone), _pieces(other)), default=0.0)
    return Difference(math.inf if gap else 0, gap)


def _pieces(array: Array) -> Iterator[Array]:
    return (array.flat[start : start + _PIECE_ELEMENTS] for start in range(0, array.size, _PIECE_ELEMENTS))


def _wide_pieces(array: Array) -> Iterator[Array]:
    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    return (piece.astype(wide) for piece in _pieces(array))


def _integer_gap(first: Array, second: Array) -> float:
    """Taken as unsigned, the larger less the smaller cannot overflow."""
    return float((np.maximum(first, second).astype(np.uint64) - np.minimum(first, second).astype(np.uint64)).max())


def _float_difference(alone: Array, other: Array) -> Difference:
    floor = 0.0
    for piece in _wide_pieces(alone):
        floor = min(max(floor, float(np.abs(piece).max(initial=0, where=np.isfinite(piece)))), 1)
        if floor == 1:
            break
    relative, absolute, fits_bfloat16 = 0.0, 0.0, alone.dtype.kind != "c"
    for first, second in zip(_wide_pieces(alone), _wide_pieces(other), strict=True):
        differs = (first != second) & ~(np.isnan(first) & np.isnan(second))
        gaps = np.abs(first - second)
        absolute = max(absolute, _largest(gaps, differs))
        relative = max(relative, _largest(gaps / np.maximum(np.abs(first), floor), differs))
        fits_bfloat16 = fits_bfloat16 and _fits_bfloat16(first) and _fits_bfloat16(second)
    return Difference(relative, absolute, None, BFLOAT16_TOLERANCE if fits_bfloat16 else DEFAULT_TOLERANCE)


def _largest(gaps: Array, where: Array) -> float:
    """A gap is NaN where only one answer has a NaN or an infinity, and that counts as infinite."""
    largest = float(gaps.max(initial=0, where=where))
    return math.inf if math.isnan(largest) else largest


def _fits_bfloat16(values: Array) -> bool:
    """A bfloat16 is the upper half of a float32."""
    upper_halves = values.astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)
    return bool(np.array_equal(upper_halves.view(np.float32), values, equal_nan=True))


def _describe(array: Array | None) -> str:
    return "missing" if array is None else f"{'bytes' if array.dtype.hasobject else array.dtype} {list(array.shape)}"
