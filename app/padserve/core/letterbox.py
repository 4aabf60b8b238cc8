"""A picture of any size to a model's input: the fields, the geometry, and the plan that they make."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from padserve.core.descriptor import Descriptor, check_addressable, describe, read_dtype_name
from padserve.core.dtypes import DTYPES, find_dtype, lookup_dtype
from padserve.core.fit import Alignment, offset
from padserve.core.frames import YUV, Format, Picture, Size, check_same_channels
from padserve.core.numbers import read_number, store_number
from padserve.core.placement import Placement
from padserve.core.plan import make
from padserve.core.quantization import Quantization, quantize_all
from padserve.core.regions import Region
from padserve.core.resampling import FILTER_RADII, LEVELS, LONGEST_FILTERED_SIDE, WINDOW, LetterboxPlan, colour_matrix
from padserve.core.schema import Boolean, Schema, choice, is_list, read_as, read_integer, read_list
from padserve.errors import InvalidRequest, TooLarge

MAX_SIDE = 1 << 24
_MAX_SCALED_SIDE = 1 << 30
Interpolation = Literal["linear", "nearest", "cubic", "lanczos"]
Layout = Literal["hwc", "chw"]
Matrix = Literal["bt601", "bt709"]
Resize = Literal["contain", "stretch", "cover"]
_FLOATS = ("float32", "float16", "bfloat16")
_DTYPES_IN_WORDS = f"uint8, {', '.join(_FLOATS)}, or int8 with quantization"


def _read_dtype(value: Any) -> str:
    if lookup_dtype(value) is None:
        raise ValueError(f"must be {_DTYPES_IN_WORDS}, not {str(value)[:40]!r}")
    return read_dtype_name(value)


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


def _read_background(value: Any) -> int | list[int]:
    if is_list(value) and len(value) != 3:
        raise ValueError(f"must be one level, or three for red, green and blue, not {len(value)}")
    return read_list(value, _read_level) if is_list(value) else _read_level(value)


def _read_real(value: Any) -> float:
    if isinstance(number := read_number(value), bool) or not abs(number) < 1e30:
        raise ValueError(f"must hold finite numbers of moderate size, not {str(number)[:40]}")
    return float(number)


def _read_border(value: Any) -> float:
    """As for `pad`, it may be infinite or NaN."""
    number = read_number(value)
    return number if isinstance(number, float) else _read_real(number)


def _read_divisor(value: Any) -> float:
    if abs(number := _read_real(value)) < 1e-30:
        raise ValueError(f"must not be {number:g}, since it divides")
    return number


def _per_channel(read: Callable[[Any], Any], kind: Any) -> Any:
    return read_as(lambda value: read_list(value, read, None) if is_list(value) else read(value), kind | list[kind])


Sides = Annotated[list[int], read_as(_read_size, int | list[int])]


class Boxed(NamedTuple):
    """A letterbox applied to one picture."""

    plan: LetterboxPlan
    output: Descriptor
    """With regions, it is a batch."""
    placements: list[Placement]
    """One for each canvas."""


class LetterboxFields(Schema):
    """A letterbox's fields with none required, for requests that may name a model in their place."""

    size: Sides | None = None
    format: Annotated[Format, choice(Format)] = "packed"
    matrix: Annotated[Matrix, choice(Matrix)] = "bt601"
    full_range: Boolean = False
    resize: Annotated[Resize, choice(Resize)] = "contain"
    interpolation: Annotated[Interpolation, choice(Interpolation)] = "linear"
    antialias: Boolean = False
    upscale: Boolean = True
    multiple: Sides | None = None
    align: Alignment = "center"
    pad_value: Annotated[int | list[int], _per_channel(_read_level, int)] = 0
    real_pad_value: Annotated[float | list[float], _per_channel(_read_border, float)] | None = None
    background: Annotated[int | list[int], read_as(_read_background, int | list[int])] | None = None
    reverse_channels: Boolean = False
    layout: Annotated[Layout, choice(Layout)] = "hwc"
    dtype: Annotated[str, read_as(_read_dtype, str)] = "uint8"
    quantization: Quantization | None = None
    mean: Annotated[float | list[float], _per_channel(_read_real, float)] | None = None
    std: Annotated[float | list[float], _per_channel(_read_divisor, float)] | None = None
    draft: Boolean = False

    def check_complete(self) -> None:
        if self.size is None:
            raise InvalidRequest("size is required", "size")
        if self.resize != "contain" and (self.multiple or not self.upscale):
            name, given = ("multiple", "multiple") if self.multiple else ("upscale", "upscale = false")
            raise InvalidRequest(f"{given} goes with resize contain alone: {self.resize} fills the canvas", name)
        if self.antialias and self.interpolation == "nearest":
            raise InvalidRequest("antialias needs interpolation linear, cubic or lanczos, not nearest", "antialias")
        if self.real_pad_value is not None and "pad_value" in self.model_fields_set:
            raise InvalidRequest("give only one of pad_value and real_pad_value", "real_pad_value")
        if self.quantization and self.quantization.per_channel:
            raise InvalidRequest("a letterbox needs one scale, not one per channel", "quantization.scale")
        dtype = describe(self.dtype, (), self.quantization).dtype
        if dtype not in (*_FLOATS, "uint8") and not (dtype == "int8" and self.quantization):
            raise InvalidRequest(f"dtype must be {_DTYPES_IN_WORDS}, not {dtype}", "dtype")
        for name in ("mean", "std", "real_pad_value"):
            if dtype == "uint8" and not self.quantization and getattr(self, name) is not None:
                raise InvalidRequest(f"{name} needs a float dtype or quantization: plain uint8 holds the levels", name)

    @property
    def filter_radius(self) -> int:
        """Of the antialiasing filter, or 0 if there is none."""
        antialiases = self.antialias or self.interpolation in ("cubic", "lanczos")
        return FILTER_RADII[self.interpolation] if antialiases else 0

    @property
    def named_format(self) -> str | None:
        """None unless it was given, since `Planes` have a default of their own."""
        return self.format if "format" in self.model_fields_set else None

    @property
    def doubt(self) -> str | None:
        """What to warn of: numbers that are valid, but most likely meant as levels."""
        large = [name for name in ("mean", "std") if np.min(getattr(self, name) or 0) > 1]
        if not large:
            return None
        return (
            f"{' and '.join(large)} above 1 in all channels: mean and std are on the scale of 0 to 1, since the "
            "value is (level / 255 - mean) / std. If these are levels, divide them by 255"
        )

    def scaled_size(self, source: Size) -> Size:
        assert self.size is not None
        (height, width), (wanted_height, wanted_width) = source, self.size
        if self.resize == "stretch":
            return wanted_height, wanted_width
        if self.resize == "contain":
            ratio = min(wanted_height / height, wanted_width / width, math.inf if self.upscale else 1)
        else:
            ratio = max(wanted_height / height, wanted_width / width)
            if max(source) * ratio > _MAX_SCALED_SIDE:
                raise TooLarge(f"to cover the canvas, {width} x {height} pixels would grow past 2^30 a side", "resize")
        return round(height * ratio) or 1, round(width * ratio) or 1

    def apply(self, pictures: Sequence[Picture], least_canvas: Sequence[int] = (1, 1)) -> list[Boxed]:
        """Pictures that go together get one canvas."""
        check_same_channels(pictures)
        scaled = [self.scaled_size(picture.full_size) for picture in pictures]
        canvas, boxes = self._canvas_for(scaled, least_canvas), []
        for picture, size in zip(pictures, scaled, strict=True):
            (top, _), (left, _) = paddings = _paddings(self.align, size, canvas)
            height, width = picture.size
            window = WINDOW.pack(0, height, size[0], top, 0, width, size[1], left)
            boxes.append(self._box(picture, canvas, window, (), [Placement(picture.full_size, size, paddings)]))
        return boxes

    def apply_to_regions(
        self, picture: Picture, regions: Sequence[Region], least_canvas: Sequence[int] = (1, 1)
    ) -> Boxed:
        """Each is laid out as if it were a picture."""
        scaled = [self.scaled_size((y1 - y0, x1 - x0)) for x0, y0, x1, y1 in regions]
        canvas, source, windows, placements = self._canvas_for(scaled, least_canvas), picture.size, [], []
        whole, align = (0, 0, source[1], source[0]), self.align
        for region, size in zip(regions, scaled, strict=True):
            x0, y0, x1, y1 = region
            (top, _), (left, _) = paddings = _paddings(align, size, canvas)
            windows.append(WINDOW.pack(y0, y1 - y0, size[0], top, x0, x1 - x0, size[1], left))
            placements.append(Placement(source, size, paddings, None if region == whole else region))
        boxed = self._box(picture, canvas, b"".join(windows), (len(regions),), placements)
        check_addressable(boxed.output.shape, boxed.plan.width, boxed.output.dtype)
        return boxed

    def _canvas_for(self, scaled: Sequence[Size], least: Sequence[int]) -> Size:
        assert self.size is not None
        canvas = list(self.size)
        for axis, multiple in enumerate(self.multiple or ()):
            longest = max([least[axis], *(size[axis] for size in scaled)])
            canvas[axis] = min(longest + -longest % multiple, canvas[axis])
        return canvas[0], canvas[1]

    def _box(
        self, picture: Picture, canvas: Size, windows: bytes, batch_axis: tuple[int, ...], placements: list[Placement]
    ) -> Boxed:
        channel_axis = picture.channel_axis
        kind = picture.format, math.prod(channel_axis)
        styles = self.__dict__.setdefault("_styles", {})  # They would take most of the time that a new shape does.
        style = styles.get(kind) or styles.setdefault(kind, self._style(*kind))
        plan = make(LetterboxPlan, (picture.size, canvas, windows, *style))
        if plan.filter_radius and (side := max(plan.source)) > LONGEST_FILTERED_SIDE:
            raise TooLarge(f"a side of {side} pixels is past the limit of 2^20 for antialiasing", "antialias")
        shape = (plan.channels, *canvas) if plan.planar else (*canvas, *channel_axis)
        output = make(Descriptor, (find_dtype(self.dtype).name, (*batch_axis, *shape), self.quantization))
        return make(Boxed, (plan, output, placements))

    def _style(self, format: str, channels: int) -> tuple[Any, ...]:
        """A plan's fields from `format` on, which no size changes."""
        if self.reverse_channels and channels < 3:
            raise InvalidRequest(f"reverse_channels needs 3 channels or more, not {channels}", "reverse_channels")
        dtype = find_dtype(self.dtype)
        quantization: Any = self.quantization and (self.quantization.scale, self.quantization.zero_point)
        mean, std = self._for_each_channel("mean", channels, 0), self._for_each_channel("std", channels, 1)
        table, affine = _conversion(dtype.name, mean, std, quantization)
        sampling = self.interpolation == "nearest", self.filter_radius
        reading = format, channels, self.reverse_channels, *sampling, self._matrix_for(format)
        return *reading, dtype.numpy.itemsize, self.layout == "chw", table, affine, self._border(channels, table)

    def _matrix_for(self, format: str) -> bytes:
        if format in YUV:
            return colour_matrix(self.matrix, self.full_range, self.reverse_channels)
        if self.matrix != "bt601" or self.full_range:
            name = "full_range" if self.full_range else "matrix"
            raise InvalidRequest(f"{name} is for the formats {', '.join(YUV)}, but the picture is {format}", name)
        return b""

    def _border(self, channels: int, table: bytes) -> bytes:
        if self.real_pad_value is None:
            width = len(table) // (channels * LEVELS)
            levels = self._for_each_channel("pad_value", channels, 0)
            starts = [(channel * LEVELS + level) * width for channel, level in enumerate(levels)]
            return b"".join([table[start : start + width] for start in starts])
        dtype, values = find_dtype(self.dtype), self._for_each_channel("real_pad_value", channels, 0)
        stored = [self.quantization.quantize(value, dtype) for value in values] if self.quantization else values
        return b"".join([store_number(value, dtype, "real_pad_value") for value in stored])

    def _for_each_channel(self, name: str, channels: int, default: int) -> tuple[Any, ...]:
        value = getattr(self, name)
        if isinstance(value, list) and len(value) != channels:
            raise InvalidRequest(f"{name} has {len(value)} entries, but the picture has {channels} channels", name)
        return tuple(value) if isinstance(value, list) else (default if value is None else value,) * channels


class Letterbox(LetterboxFields):
    """Scale a picture to fit `size`, keeping its proportions, and pad the rest."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_regions(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "regions" in fields:
            raise InvalidRequest("regions belong to one picture, so they go in a call, never in a file", "regions")
        return fields

    @model_validator(mode="after")
    def _be_complete(self) -> Self:
        self.check_complete()
        return self


def _paddings(align: str, scaled: Size, canvas: Size) -> tuple[Size, Size]:
    """An overhang is cut as `fit` crops: under `center`, the odd pixel goes at the end, as that of a border does."""
    if scaled == canvas:
        return (0, 0), (0, 0)
    down, across = canvas[0] - scaled[0], canvas[1] - scaled[1]
    top = offset(align, down) if down >= 0 else -offset(align, -down)
    left = offset(align, across) if across >= 0 else -offset(align, -across)
    return (top, down - top), (left, across - left)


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
