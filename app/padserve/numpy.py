"""`padserve.numpy.pad`, a drop-in for `numpy.pad`.

It runs the calls that it is sure of on the kernels, and hands every other to NumPy. That includes all wrong ones, so
the exceptions are NumPy's own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from padserve.backends.registry import local_registry
from padserve.core.dtypes import Array
from padserve.core.plan import MODES, Axis, Plan
from padserve.core.schema import MAX_RANK

__all__ = ["pad"]
_numpy_pad: Any = np.pad
"""Kept, since a program may put this module's function in its place."""
_PLAIN_DISPATCH = np.ndarray.__array_function__
_TAKES_DICTS = np.lib.NumpyVersion(np.__version__) >= "2.4.0"
_LARGEST_AMOUNT = 1 << 40
_Pairs = list[tuple[int, int]]


def pad(array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any) -> Array:
    """As `numpy.pad`. The modes constant, edge, reflect, symmetric and wrap run on padserve's kernels."""
    if (
        type(mode) is str
        and mode in MODES
        and getattr(type(array), "__array_function__", _PLAIN_DISPATCH) is _PLAIN_DISPATCH
    ):
        array = np.asarray(array)
        dtype = array.dtype
        if array.nbytes and 0 < array.ndim <= MAX_RANK and not dtype.hasobject:
            pairs = _read_pairs(pad_width, array.ndim)
            if pairs and (fill := _read_fill(dtype, mode, kwargs)):
                return _run(array, pairs, mode, fill)
    return _numpy_pad(array, pad_width, mode, **kwargs)  # type: ignore[no-any-return]


def _run(array: Array, pairs: _Pairs, mode: Any, fill: bytes) -> Array:
    axes = [Axis(n, 0, n, before, before + n + after) for n, (before, after) in zip(array.shape, pairs, strict=True)]
    is_fortran = array.flags.fnc
    out = np.empty([axis.size for axis in axes], array.dtype, "F" if is_fortran else "C")
    source, target = (array.T, out.T) if is_fortran else (array, out)
    plan = Plan(len(fill), mode, fill, tuple(reversed(axes) if is_fortran else axes))
    local_registry().cpu.prepare([plan])(source, target)
    return out


def _read_pairs(width: Any, rank: int) -> _Pairs | None:
    if type(width) is dict and _TAKES_DICTS:
        return _read_dict(width, rank)
    if isinstance(width, np.ndarray | np.generic):
        width = width.tolist() if width.dtype.kind == "i" else None
    if type(width) is int:
        width = (width,)
    if type(width) not in (tuple, list) or not width:
        return None
    rows = width if type(width[0]) in (tuple, list, np.ndarray) else (width,)
    if len(rows) not in (1, rank):
        return None
    pairs = []
    for row in rows:
        is_row = type(row) in (tuple, list) or (type(row) is np.ndarray and row.ndim == 1)
        if not is_row or len(row) not in (1, 2) or len(row) != len(rows[0]):
            return None
        before, after = row[0], row[-1]
        if type(before) is not int or type(after) is not int:
            if not (_is_signed(before) and _is_signed(after)):
                return None
            before, after = int(before), int(after)
        if not (0 <= before < _LARGEST_AMOUNT and 0 <= after < _LARGEST_AMOUNT):
            return None
        pairs.append((before, after))
    return pairs * (rank // len(pairs))


def _is_signed(amount: Any) -> bool:
    return type(amount) is int or (isinstance(amount, np.generic) and amount.dtype.kind == "i")


def _read_dict(widths: dict[Any, Any], rank: int) -> _Pairs | None:
    rows = [(0, 0)] * rank
    for axis, width in widths.items():
        row = (width, width) if type(width) is int else width
        if type(axis) is not int or not -rank <= axis < rank or type(row) is not tuple or set(map(type, row)) != {int}:
            return None
        rows[axis] = row
    return _read_pairs(rows, rank) if all(len(row) == 2 for row in rows) else None


def _read_fill(dtype: np.dtype[Any], mode: str, options: dict[str, Any]) -> bytes | None:
    """None if the options ask for more than one fill, or for anything else that the kernels cannot do."""
    if mode != "constant":
        is_even = mode in ("reflect", "symmetric") and options == {"reflect_type": "even"}
        return bytes(dtype.itemsize) if not options or is_even else None
    if not options and dtype.kind in "biufc":
        return bytes(dtype.itemsize)
    if options.keys() - {"constant_values"}:
        return None
    values = np.array(options.get("constant_values", 0))
    is_uniform = values.size == 1 or (values.shape == (2,) and values[:1].tobytes() == values[1:].tobytes())
    if values.ndim > 2 or not is_uniform:
        return None
    cell = np.zeros(1, dtype)
    cell[:] = values.ravel()[0]  # The very assignment that NumPy makes, so it casts, warns and raises alike.
    return cell.tobytes()
