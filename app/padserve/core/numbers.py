"""Numbers to stored elements: rounded once, and refused where they would wrap or overflow."""

import math
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import ml_dtypes
import numpy as np

from padserve.core.dtypes import Array, DType
from padserve.core.nans import narrow_nans, widen_nan
from padserve.errors import InvalidRequest

Number = bool | int | float
Element = Number | complex

_WORDS = {"nan": math.nan} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_INTEGER = re.compile(r"[+-]?[0-9]{1,20}")
_DOUBLE_DIGITS = 53


def read_number(value: Any) -> Number:
    """A number as a request or a caller spells it. Raises ValueError for anything else."""
    if type(value) in (int, float, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, str):
        text = value.strip().lower()
        if text in _WORDS:
            return _WORDS[text]
        if _INTEGER.fullmatch(text):
            return int(text)
        raise ValueError('must be a number; as text, only an integer, "NaN", "Infinity" or "-Infinity" is read')
    if getattr(value, "ndim", None) == 0 and type(number := value.item()) in (int, float, bool):
        is_numpy_nan = number != number and isinstance(value, np.generic | np.ndarray)
        return widen_nan(np.asarray(value)) if is_numpy_nan else number
    raise ValueError(f"must be a number, not {'null' if value is None else type(value).__name__}")


def read_element(value: Any) -> Element:
    """As `read_number`, but a complex number too."""
    if isinstance(value, complex) or getattr(getattr(value, "dtype", None), "kind", None) == "c":
        return complex(read_number(value.real), read_number(value.imag))
    return read_number(value)


def as_json(value: Element) -> Number | list[float]:
    return [value.real, value.imag] if isinstance(value, complex) else value


def store_number(value: Element, dtype: DType, field: str) -> bytes:
    """One element's bytes."""
    if dtype.is_complex:
        return store_number(value.real, dtype.part, field) + store_number(value.imag, dtype.part, field)
    if isinstance(value, complex):
        raise InvalidRequest(
            f"{field} is a pair or a complex number, which {dtype.name} cannot hold; "
            "for a number for each channel, use channel_values",
            field,
        )
    if not _is_held(value, dtype):
        shown = value if isinstance(value, float) or abs(value) < 10**30 else "of over 30 digits"
        raise InvalidRequest(f"{field} {shown} does not fit {_describe(dtype)}", field)
    if dtype.is_float:
        return _round_floats([value], dtype).tobytes()
    return int(value).to_bytes(dtype.numpy.itemsize, "little", signed=dtype.numpy.kind == "i")


def store_numbers(values: Sequence[Any], dtype: DType, field: str, first_index: int = 0) -> Array:
    """A flat list as an array. A refusal gives the element's index, never its value, which is tensor data."""

    def refuse(index: int, cause: str) -> NoReturn:
        raise InvalidRequest(f"element {first_index + index} of {field} {cause}", field)

    kinds = set(map(type, values))
    if not kinds <= {int, float, bool}:
        values, read = list(values), read_element if dtype.is_complex else read_number
        for index, value in enumerate(values):
            try:
                values[index] = read(value)
            except ValueError as error:
                refuse(index, str(error))
        kinds = set(map(type, values))
    stored = _store_all(values, kinds, dtype)
    if stored is None:
        refuse(_first_misfit(values, dtype), f"does not fit {_describe(dtype)}")
    return stored


def _store_all(values: Sequence[Number], kinds: set[type], dtype: DType) -> Array | None:
    """The values as an array of `dtype`, or None if any does not fit."""
    if dtype.is_complex:
        parts = _store_all([part for value in values for part in (value.real, value.imag)], {float}, dtype.part)
        return None if parts is None else parts.view(dtype.numpy)
    try:
        if dtype.is_float:
            stored = _round_floats(values, dtype)
            with np.errstate(invalid="ignore"):  # A signalling NaN would warn.
                suspects = np.flatnonzero(~np.isfinite(stored))
                asked = np.array([values[index] for index in suspects.tolist()], np.float64)
                return stored if np.array_equal(asked, stored[suspects].astype(np.float64), equal_nan=True) else None
        if float in kinds:
            integers = [int(value) for value in values]
            if integers != list(values):
                return None
            values = integers
    except (OverflowError, ValueError):
        return None
    low, high = dtype.bounds
    return None if values and (min(values) < low or max(values) > high) else np.array(values, dtype.numpy)


def _is_held(value: Number, dtype: DType) -> bool:
    if type(value) is int and not dtype.is_float:
        low, high = dtype.bounds
        return low <= value <= high
    return value == 0 or _store_all([value], {type(value)}, dtype) is not None


def _first_misfit(values: Sequence[Number], dtype: DType) -> int:
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        half = values[low:middle]
        low, high = (low, middle) if _store_all(half, set(map(type, half)), dtype) is None else (middle, high)
    return low


def _describe(dtype: DType) -> str:
    if dtype.part.is_float:
        largest = float(ml_dtypes.finfo(dtype.part.numpy).max)  # type: ignore[no-untyped-call]
        return f"{dtype.name}, whose largest value is {largest:g}"
    return "{}, which holds the whole numbers from {} to {}".format(dtype.name, *dtype.bounds)


def _round_floats(values: Sequence[Number], dtype: DType) -> Array:
    """Round to nearest, once. Every step before the last rounds to odd, which cannot create a false tie."""
    doubles = np.array(values, np.float64)
    if dtype.numpy.itemsize == 8:
        return doubles
    with np.errstate(all="ignore"):
        for index in (np.abs(doubles) > 2**_DOUBLE_DIGITS).nonzero()[0]:
            if isinstance(value := values[index], int):
                doubles[index] = _odd_double(value)
        # ml_dtypes converts by way of float32.
        stored = (doubles if dtype.numpy.isbuiltin == 1 else _odd_singles(doubles)).astype(dtype.numpy)
        if (is_nan := doubles != doubles).any():
            stored[is_nan] = narrow_nans(doubles[is_nan], dtype.numpy)
        return stored


def _odd_singles(doubles: Array) -> Array:
    singles = doubles.astype(np.float32)
    bits = singles.view(np.uint32)
    bits -= np.abs(singles) > np.abs(doubles)
    bits |= np.isfinite(doubles) & (singles != doubles)
    return singles


def _odd_double(value: int) -> float:
    dropped = abs(value).bit_length() - _DOUBLE_DIGITS
    kept, rest = divmod(abs(value), 1 << dropped)
    return math.copysign(math.ldexp(kept | (rest != 0), dropped), value)
