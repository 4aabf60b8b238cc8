"""Moves a NaN between float types with its sign and payload. A processor's conversion would set the quiet bit."""

import struct
from typing import Any

import ml_dtypes
import numpy as np

from padserve.core.dtypes import Array

_DOUBLE_MANTISSA_BITS = 52


def widen_nan(nan: Array) -> float:
    """The Python float that `narrow_nans` turns back into the same bits."""
    if nan.itemsize >= 8:
        return float(nan)
    nan = nan.astype(nan.dtype.newbyteorder("="))
    bits, mantissa_bits = int(nan.view(f"u{nan.itemsize}")), _mantissa_bits(nan.dtype)
    sign, payload = bits >> (8 * nan.itemsize - 1), bits % (1 << mantissa_bits)
    double = sign << 63 | 0x7FF << _DOUBLE_MANTISSA_BITS | payload << (_DOUBLE_MANTISSA_BITS - mantissa_bits)
    return struct.unpack("d", struct.pack("Q", double))[0]  # type: ignore[no-any-return]


def narrow_nans(doubles: Array, dtype: np.dtype[Any]) -> Array:
    """Keeps the top bits of each payload. Where those are all 0, which would mean infinity, the NaN is a quiet one."""
    unsigned, mantissa_bits = f"u{dtype.itemsize}", _mantissa_bits(dtype)
    plain = doubles.astype(dtype)
    if not np.isinf(np.array(np.inf).astype(dtype)):  # A type without infinities has one NaN, and no payload.
        return plain
    mask = (1 << mantissa_bits) - 1
    payloads = (doubles.view(np.uint64) >> (_DOUBLE_MANTISSA_BITS - mantissa_bits) & mask).astype(unsigned)
    payloads[payloads == 0] = 1 << (mantissa_bits - 1)
    return (plain.view(unsigned) >> mantissa_bits << mantissa_bits | payloads).view(dtype)  # type: ignore[no-any-return]


def _mantissa_bits(dtype: np.dtype[Any]) -> int:
    return int(ml_dtypes.finfo(dtype).nmant)  # type: ignore[no-untyped-call]
