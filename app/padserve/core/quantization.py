"""Affine quantization, as LiteRT defines it."""

import math
from typing import Annotated, Any

import numpy as np

from padserve.core.dtypes import Array, DType
from padserve.core.numbers import Number, read_number
from padserve.core.schema import Integer, Schema, one_or_list
from padserve.errors import InvalidRequest


def _read_scale(value: Any) -> float:
    scale = read_number(value)
    if isinstance(scale, bool) or not 0 < scale <= np.finfo(np.float64).max.item():
        raise ValueError(f"must be positive and finite, not {str(scale)[:40]}")
    return float(scale)


def _to_float32(value: Number) -> np.float32:
    return np.float32(max(-1e300, min(value, 1e300)))  # an int past the doubles would raise


class Quantization(Schema):
    """real = scale * (stored - zero_point). Per channel, `scale` is a list along `axis`."""

    scale: Annotated[float | list[float], one_or_list(_read_scale, float, longest=None)]
    zero_point: Integer = 0
    axis: Integer | None = None

    def to_json(self) -> dict[str, Any]:
        axis = {} if self.axis is None else {"axis": self.axis}
        return {"scale": self.scale, "zero_point": self.zero_point, **axis}

    @property
    def per_channel(self) -> bool:
        return isinstance(self.scale, list)

    def check(self, dtype: DType, shape: tuple[int, ...]) -> None:
        """Refuse a quantization that does not suit the tensor. A length of -1 suits any number of scales."""
        if not dtype.is_integer:
            raise InvalidRequest(f"quantization is for integer types, not {dtype.name}", "quantization")
        low, high = dtype.bounds
        if not low <= self.zero_point <= high:
            raise InvalidRequest(
                f"zero_point {self.zero_point} does not fit {dtype.name} ({low} to {high})", "quantization.zero_point"
            )
        if not isinstance(self.scale, list):
            if self.axis is not None:
                raise InvalidRequest("quantization.axis needs a list of scales, one per channel", "quantization.axis")
        elif self.axis is None or not -len(shape) <= self.axis < len(shape):
            raise InvalidRequest(
                f"a list of scales needs quantization.axis, one of the tensor's {len(shape)} axes", "quantization.axis"
            )
        elif shape[self.axis] not in (-1, len(self.scale)):
            raise InvalidRequest(
                f"quantization has {len(self.scale)} scales, but axis {self.axis} has length {shape[self.axis]}",
                "quantization.scale",
            )

    def equals(self, other: "Quantization", rank: int) -> bool:
        """Scales are compared in float32, as model files store them."""
        axes = [None if axis is None else axis % max(rank, 1) for axis in (self.axis, other.axis)]
        with np.errstate(all="ignore"):
            same_scale = np.array_equal(np.array(self.scale, np.float32), np.array(other.scale, np.float32))
        return same_scale and self.zero_point == other.zero_point and axes[0] == axes[1]

    def quantize(self, real: Number, dtype: DType) -> int:
        """Divide in float32, round ties away from zero, add the zero point and saturate."""
        if isinstance(self.scale, list):
            raise InvalidRequest("real_pad_value needs one scale, not one per channel", "real_pad_value")
        if real != real:
            raise InvalidRequest("real_pad_value NaN has no quantized form", "real_pad_value")
        with np.errstate(all="ignore"):
            steps = float(_to_float32(real) / _to_float32(self.scale))
        if math.isnan(steps):
            raise InvalidRequest(f"real_pad_value cannot be divided by scale {self.scale} in float32", "real_pad_value")
        low, high = dtype.bounds
        rounded = steps if math.isinf(steps) else int(math.copysign(math.floor(abs(steps) + 0.5), steps))
        return int(max(low, min(rounded + self.zero_point, high)))


def quantize_all(reals: Array, scale: float, zero_point: int, dtype: DType) -> Array:
    """As `Quantization.quantize`, for float32 numbers and a type of at most 32 bits."""
    with np.errstate(all="ignore"):
        steps = (reals / _to_float32(scale)).astype(np.float64)
    if np.isnan(steps).any():
        raise InvalidRequest(f"the values cannot be divided by scale {scale} in float32", "quantization.scale")
    rounded: Array = np.copysign(np.floor(np.abs(steps) + 0.5), steps) + zero_point
    return rounded.clip(*dtype.bounds).astype(dtype.numpy)
