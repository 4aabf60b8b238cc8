"""From a picture's levels to the elements that a model takes: `mean`, `std` and quantization."""

from functools import lru_cache

import numpy as np

from padserve.core.dtypes import DTYPES
from padserve.core.quantization import quantize_all
from padserve.core.resampling import LEVELS
from padserve.errors import InvalidRequest

Numbers = tuple[float, ...]
"""One for each channel."""
_LEAST_STD_IN_LEVELS = 16
_FEWEST_VALUES = 16


def are_in_levels(mean: Numbers, std: Numbers) -> bool:
    """Whether they are on the scale of 0 to 255, and not of 0 to 1."""
    return min(mean) > 1 or (not any(mean) and min(std) >= _LEAST_STD_IN_LEVELS)


@lru_cache(64)
def conversion(dtype: str, mean: Numbers, std: Numbers, quantization: tuple[float, int] | None) -> tuple[bytes, bytes]:
    """A letterbox plan's `table` and `affine`."""
    if dtype == "uint8" and not quantization:
        return bytes(range(LEVELS)) * len(mean), b""
    levels_in_unit = 1 if are_in_levels(mean, std) else 255
    with np.errstate(all="ignore"):
        affine = np.array([1 / (levels_in_unit * np.array(std)), (0.0 - np.array(mean)) / std], np.float32)
        values = np.arange(LEVELS, dtype=np.float32) * affine[0, :, None] + affine[1, :, None]
        if not np.isfinite(values).all():
            raise InvalidRequest(f"mean {list(mean)} and std {list(std)} give values past the range of float32", "std")
        stored = (
            quantize_all(values, *quantization, DTYPES[dtype]) if quantization else values.astype(DTYPES[dtype].numpy)
        )
    return stored.tobytes(), affine.tobytes() if dtype == "float32" else b""


def check_scale(dtype: str, mean: Numbers, std: Numbers, quantization: tuple[float, int] | None) -> None:
    """Refuses numbers that mix the two scales, and a quantization that loses the picture."""
    if not are_in_levels(mean, std) and (max(mean) > 1 or max(std) >= _LEAST_STD_IN_LEVELS):
        raise InvalidRequest(
            f"mean {list(mean)} and std {list(std)} mix two scales; give both as fractions of 1, such as 0.5 and 0.5, "
            "or both as levels, such as 127.5 and 127.5",
            "mean" if max(mean) > 1 else "std",
        )
    if quantization:
        table, _ = conversion(dtype, mean, std, quantization)
        values = min(len(set(table[start : start + LEVELS])) for start in range(0, len(table), LEVELS))
        if values < _FEWEST_VALUES:
            scale, zero_point = quantization
            raise InvalidRequest(
                f"with scale {scale:g} and zero_point {zero_point}, the 256 levels give only {values} values; give the "
                "mean and std that the model was trained with. If it takes 0 to 255, std is 1 / 255, or 0.00392157",
                "std",
            )
