"""A picture of any size to a model's input: the fields, the geometry, and the plan that they make."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from padserve.core.descriptor import Descriptor, DTypeName, describe
from padserve.core.dtypes import DTYPES, find_dtype
from padserve.core.fit import Alignment, offset
from padserve.core.numbers import read_number
from padserve.core.placement import Placement
from padserve.core.plan import make
from padserve.core.quantization import Quantization, quantize_all
from padserve.core.resampling import LEVELS, LetterboxPlan, Size
from padserve.core.schema import Boolean, Schema, choice, is_list, read_as, read_integer, read_list
from padserve.errors import InvalidRequest, TooLarge

MAX_CHANNELS = 4
MAX_SIDE = 1 << 24
Layout = Literal["hwc", "chw"]
_FLOATS = ("float32", "float16", "bfloat16")


def _read_size(value: Any) -> list[int]:
    sides = read_list(value, read_integer) if is_list(value) else [read_integer(value)] * 2
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"must be [height, width] or one number, each at least 1, not {sides}")
    if max(sides) > MAX_SIDE:
        raise TooLarge(f"a side of {max(sides)} pixels is past the limit of {MAX_SIDE}", "size")
    return sides


def _read_level(value: Any) -> int:
    if not 0 <= (level := read_integer(value)) < LEVELS:
        raise ValueError(f"must hold levels from 0 to 255, not {level}")
    return level


def _read_real(value: Any) -> float:
    if isinstance(number := read_number(value), bool) or not abs(number) < 1e30:
        raise ValueError(f"must hold finite numbers of moderate size, not {str(number)[:40]}")
    return float(number)


def _read_divisor(value: Any) -> float:
    if abs(number := _read_real(value)) < 1e-30:
        raise ValueError(f"must not be {number:g}, since it divides")
    return number


def _per_channel(read: Callable[[Any], Any], kind: Any) -> Any:
    return read_as(lambda value: read_list(value, read, None) if is_list(value) else read(value), kind | list[kind])


Sides = Annotated[list[int], read_as(_read_size, int | list[int])]


class Picture(NamedTuple):
    shape: tuple[int, ...]
    """Of its pixels: `[height, width]` or `[height, width, channels]`."""
    full_size: Size
    """The same as theirs, unless they were decoded at a reduced size."""

    @classmethod
    def of(cls, dtype: Any, shape: Sequence[int], field: str) -> "Picture":
        channels = shape[2] if len(shape) == 3 else 1
        if dtype != "uint8" or len(shape) not in (2, 3) or 0 in shape or channels > MAX_CHANNELS:
            raise InvalidRequest(
                f"{field} must be uint8 of shape [height, width] or [height, width, 1 to {MAX_CHANNELS} channels], "
                f"with no length 0, not {dtype} of shape {list(shape)}",
                field,
            )
        if max(shape) >> 31:
            raise TooLarge(f"{field} has a side of {max(shape)} pixels, past the limit of 2^31", field)
        return make(cls, (tuple(shape), (shape[0], shape[1])))


ONE_RGB_PIXEL = Picture((1, 1, 3), (1, 1))
"""Stands for a file that has not been decoded."""


def check_same_channels(pictures: Sequence[Picture]) -> None:
    for index, picture in enumerate(pictures):
        if picture.shape[2:] != pictures[0].shape[2:]:
            raise InvalidRequest(
                f"the pictures must have the same channels, but picture {index} has shape {list(picture.shape)} "
                f"and picture 0 {list(pictures[0].shape)}",
                f"picture.{index}",
            )


class Boxed(NamedTuple):
    """A letterbox applied to one picture."""

    plan: LetterboxPlan
    output: Descriptor
    placement: Placement

    @property
    def is_picture(self) -> bool:
        """Whether a picture's file can hold the output."""
        return self.output.dtype == "uint8" and not self.output.quantization and not self.plan.planar


class LetterboxFields(Schema):
    """A letterbox's fields with none required, for requests that may name a model in their place."""

    size: Sides | None = None
    upscale: Boolean = True
    multiple: Sides | None = None
    align: Alignment = "center"
    pad_value: Annotated[int | list[int], _per_channel(_read_level, int)] = 0
    reverse_channels: Boolean = False
    layout: Annotated[Layout, choice(Layout)] = "hwc"
    dtype: DTypeName = "uint8"
    quantization: Quantization | None = None
    mean: Annotated[float | list[float], _per_channel(_read_real, float)] | None = None
    std: Annotated[float | list[float], _per_channel(_read_divisor, float)] | None = None
    draft: Boolean = False

    def check_complete(self) -> None:
        if self.size is None:
            raise InvalidRequest("size is required", "size")
        if self.quantization and self.quantization.per_channel:
            raise InvalidRequest("a letterbox needs one scale, not one per channel", "quantization.scale")
        dtype = describe(self.dtype, (), self.quantization).dtype
        if dtype not in (*_FLOATS, "uint8") and not (dtype == "int8" and self.quantization):
            raise InvalidRequest(
                f"dtype must be uint8, {', '.join(_FLOATS)}, or int8 with quantization, not {dtype}", "dtype"
            )
        for name in ("mean", "std"):
            if dtype == "uint8" and not self.quantization and getattr(self, name) is not None:
                raise InvalidRequest(f"{name} needs a float dtype or quantization: plain uint8 holds the levels", name)

    def scaled_size(self, source: Size) -> Size:
        assert self.size is not None
        ratio = min(self.size[0] / source[0], self.size[1] / source[1], math.inf if self.upscale else 1)
        return max(1, round(source[0] * ratio)), max(1, round(source[1] * ratio))

    def apply(self, pictures: Sequence[Picture], least_canvas: Sequence[int] = (1, 1)) -> list[Boxed]:
        """Pictures that go together get one canvas."""
        assert self.size is not None
        scaled, canvas = [self.scaled_size(picture.full_size) for picture in pictures], list(self.size)
        for axis, multiple in enumerate(self.multiple or ()):
            longest = max(least_canvas[axis], *(size[axis] for size in scaled))
            canvas[axis] = min(longest + -longest % multiple, canvas[axis])
        check_same_channels(pictures)
        return [
            self._place(picture, size, (canvas[0], canvas[1])) for picture, size in zip(pictures, scaled, strict=True)
        ]

    def _place(self, picture: Picture, scaled: Size, canvas: Size) -> Boxed:
        channels, is_planar, dtype = math.prod(picture.shape[2:]), self.layout == "chw", find_dtype(self.dtype)
        if self.reverse_channels and channels < 3:
            raise InvalidRequest(f"reverse_channels needs 3 channels or more, not {channels}", "reverse_channels")
        room = canvas[0] - scaled[0], canvas[1] - scaled[1]
        top, left = offset(self.align, room[0]), offset(self.align, room[1])
        quantization: Any = self.quantization and (self.quantization.scale, self.quantization.zero_point)
        mean, std = self._for_each_channel("mean", channels, 0), self._for_each_channel("std", channels, 1)
        source, width = (picture.shape[0], picture.shape[1]), dtype.numpy.itemsize
        table, affine = _conversion(dtype.name, mean, std, quantization)
        border = bytes(self._for_each_channel("pad_value", channels, 0))
        plan = LetterboxPlan(
            source,
            scaled,
            canvas,
            (top, left),
            channels,
            width,
            is_planar,
            self.reverse_channels,
            table,
            affine,
            border,
        )
        shape = (channels, *canvas) if is_planar else (*canvas, *picture.shape[2:])
        placement = Placement(picture.full_size, scaled, ((top, room[0] - top), (left, room[1] - left)))
        return Boxed(plan, Descriptor(dtype.name, shape, self.quantization), placement)

    def _for_each_channel(self, name: str, channels: int, default: int) -> tuple[Any, ...]:
        value = getattr(self, name)
        if isinstance(value, list) and len(value) != channels:
            raise InvalidRequest(f"{name} has {len(value)} entries, but the picture has {channels} channels", name)
        return tuple(value) if isinstance(value, list) else (default if value is None else value,) * channels


class Letterbox(LetterboxFields):
    """Scale a picture to fit `size`, keeping its proportions, and pad the rest."""

    @model_validator(mode="after")
    def _be_complete(self) -> Self:
        self.check_complete()
        return self


@lru_cache(64)
def _conversion(
    dtype: str, mean: tuple[float, ...], std: tuple[float, ...], quantization: tuple[float, int] | None
) -> tuple[bytes, bytes]:
    """The plan's `table` and `affine`."""
    if dtype == "uint8" and not quantization:
        return bytes(range(LEVELS)) * len(mean), b""
    with np.errstate(all="ignore"):
        affine = np.array([1 / (255 * np.array(std)), (0.0 - np.array(mean)) / std], np.float32)
        values = np.arange(LEVELS, dtype=np.float32) * affine[0, :, None] + affine[1, :, None]
        if not np.isfinite(values).all():
            raise InvalidRequest(f"mean {list(mean)} and std {list(std)} give values past the range of float32", "std")
        stored = (
            quantize_all(values, *quantization, DTYPES[dtype]) if quantization else values.astype(DTYPES[dtype].numpy)
        )
    return stored.tobytes(), affine.tobytes() if dtype == "float32" else b""
