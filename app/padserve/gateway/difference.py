"""How far an answer from a padded batch is from the unpadded one. The audit, `verify` and `probe` all measure so."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array, find_dtype

_PIECE_ELEMENTS = 1 << 16
"""Compared at a time, which bounds the memory that it takes."""


class Difference(NamedTuple):
    """Of one output."""

    relative: float
    """`absolute` over the largest finite magnitude in the unpadded answer. Infinite unless the output is a float's."""
    absolute: float
    mismatch: str | None = None
    """Where the two have not the same shape or dtype: what they have."""


def compare(unpadded: Mapping[str, Array], padded: Mapping[str, Array]) -> dict[str, Difference]:
    return {name: _difference(unpadded.get(name), padded.get(name)) for name in {**unpadded, **padded}}


def worst(differences: Mapping[str, Difference]) -> tuple[str, Difference]:
    """The difference of two answers is that of their worst output."""
    return max(differences.items(), key=lambda item: (item[1].relative, item[1].mismatch is not None))


def _difference(unpadded: Array | None, padded: Array | None) -> Difference:
    if unpadded is None or padded is None or (unpadded.shape, unpadded.dtype) != (padded.shape, padded.dtype):
        return Difference(math.inf, math.inf, f"{_describe(unpadded)} alone, and {_describe(padded)} in a batch")
    if unpadded.dtype.hasobject:
        return Difference(0, 0) if np.array_equal(unpadded, padded) else Difference(math.inf, math.inf)
    dtype, absolute, magnitude = find_dtype(unpadded.dtype), 0.0, 0.0
    is_exact = not (dtype.is_float or dtype.is_complex)
    for start in range(0, unpadded.size, _PIECE_ELEMENTS):
        first, second = (each.flat[start : start + _PIECE_ELEMENTS] for each in (unpadded, padded))
        gap, largest = (_integer_gap(first, second), 0.0) if is_exact else _float_gap(first, second)
        absolute, magnitude = max(absolute, gap), max(magnitude, largest)
    if not absolute:
        return Difference(0, 0)
    return Difference(absolute / magnitude if magnitude else math.inf, absolute)


def _integer_gap(first: Array, second: Array) -> float:
    """Taken as unsigned, the larger less the smaller cannot overflow."""
    return float((np.maximum(first, second).astype(np.uint64) - np.minimum(first, second).astype(np.uint64)).max())


def _float_gap(first: Array, second: Array) -> tuple[float, float]:
    """The largest difference, and the first's largest finite magnitude. NaNs in the same place agree."""
    with np.errstate(all="ignore"):
        wide = np.complex128 if first.dtype.kind == "c" else np.float64
        first, second = first.astype(wide), second.astype(wide)
        agrees = (first == second) | (np.isnan(first) & np.isnan(second))
        gap = np.abs(first - second).max(initial=0, where=~agrees)
        return math.inf if np.isnan(gap) else float(gap), float(np.abs(first).max(initial=0, where=np.isfinite(first)))


def _describe(array: Array | None) -> str:
    return "missing" if array is None else f"{'bytes' if array.dtype.hasobject else array.dtype} {list(array.shape)}"
