"""The element types and their many names."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np

from padserve.errors import InvalidRequest

Array = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    numpy: np.dtype[Any]
    inference_name: str | None
    """The Open Inference name. That protocol has none for the float8 and the complex types."""

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu"

    @property
    def is_float(self) -> bool:
        return self.numpy.kind not in "iubc"

    @property
    def is_complex(self) -> bool:
        return self.numpy.kind == "c"

    @property
    def part(self) -> "DType":
        """The type of each half of a complex number. Any other type is its own part."""
        return DTYPES[f"float{4 * self.numpy.itemsize}"] if self.is_complex else self

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or boolean type."""
        if self.numpy.kind == "b":
            return 0, 1
        bits = 8 * self.numpy.itemsize
        return (0, 2**bits - 1) if self.numpy.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {
    dtype.name: dtype
    for dtype in [
        *(DType(name, np.dtype(name), name.upper()) for name in ["bool", *_INTEGERS]),
        *(DType(f"float{bits}", np.dtype(f"float{bits}"), f"FP{bits}") for bits in (16, 32, 64)),
        DType("bfloat16", np.dtype(ml_dtypes.bfloat16), "BF16"),
        DType("float8_e4m3fn", np.dtype(ml_dtypes.float8_e4m3fn), None),
        DType("float8_e5m2", np.dtype(ml_dtypes.float8_e5m2), None),
        *(DType(f"complex{bits}", np.dtype(f"complex{bits}"), None) for bits in (64, 128)),
    ]
}
ARM_NAMES = {"qasymm8": "uint8", "qasymm8_signed": "int8", "qsymm8": "int8", "qsymm16": "int16"}

_BY_NAME = {
    **DTYPES,
    **{dtype.inference_name.lower(): dtype for dtype in DTYPES.values() if dtype.inference_name},
    **{name: DTYPES[plain] for name, plain in ARM_NAMES.items()},
}
_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values()}
_BY_NUMPY_CLASS = {type(dtype.numpy): dtype for dtype in DTYPES.values()}
"""Each NumPy type has a class of its own, which is quicker to look up."""
# Letter case matters here: "<U1" is text. The types of ml_dtypes have no string of their own.
_BY_TYPE_STRING = {
    order + dtype.numpy.str[1:]: dtype
    for dtype in DTYPES.values()
    if dtype.numpy.isbuiltin == 1
    for order in ("<|" if dtype.numpy.itemsize == 1 else "<")
}


def lookup_dtype(name: Any) -> DType | None:
    """The type that a name, a torch dtype, or anything `numpy.dtype` takes other than text, stands for."""
    if isinstance(name, str):
        return DTYPES.get(name) or _BY_TYPE_STRING.get(name.strip()) or _BY_NAME.get(name.strip().lower())
    if isinstance(name, (np.dtype, type)):
        return _BY_NUMPY.get(np.dtype(name)) or _BY_NUMPY.get(np.dtype(name).newbyteorder("<"))
    return DTYPES.get(str(name).removeprefix("torch.")) if type(name).__module__ == "torch" else None


@lru_cache(64)
def dtype_name(dtype: Any) -> str:
    """The name of a NumPy or torch dtype, supported or not. It is cached, since NumPy takes microseconds to say it."""
    return str(dtype).removeprefix("torch.")


def unsupported_dtype(name: Any) -> str:
    shown = repr(name[:40]) if isinstance(name, str) else str(name)[:40]
    return f"{shown} is not supported; use one of {', '.join(DTYPES)}"


def find_dtype(name: Any, field: str = "dtype") -> DType:
    found = _BY_NUMPY_CLASS.get(type(name)) or lookup_dtype(name)
    if found is None:
        raise InvalidRequest(f"{field} {unsupported_dtype(name)}", field)
    return found
