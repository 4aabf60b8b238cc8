"""A picture of any size to a model's input: the fields, the geometry, and the plan that they make."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import model_validator

from padserve.core.descriptor import Descriptor, check_addressable, describe, read_dtype_name
from padserve.core.dtypes import find_dtype, lookup_dtype
from padserve.core.fit import offset
from padserve.core.frames import MAX_CHANNELS, YUV, Format, Picture, Size, check_same_channels
from padserve.core.levels import check_scale, conversion
from padserve.core.numbers import read_number, store_number
from padserve.core.placement import Placement
from padserve.core.quantization import Quantization
from padserve.core.regions import Region
from padserve.core.resampling import FILTER_RADII, LEVELS, WINDOW, LetterboxPlan, colour_matrix
from padserve.core.scaling import by_long_side, by_short_side
from padserve.core.schema import Boolean, Schema, choice, is_list, one_or_list, read_as, read_integer, read_list
from padserve.errors import InvalidRequest, TooLarge

MAX_SIDE = 1 << 24
_MAX_SCALED_SIDE = 1 << 30
Interpolation = Literal["linear", "nearest", "cubic", "lanczos"]
Align = Literal["start", "end", "center", "center_even"]
Layout = Literal["hwc", "chw"]
Matrix = Literal["bt601", "bt709"]
Resize = Literal["contain", "stretch", "cover"]
_FLOATS = ("float32", "float16", "bfloat16")
_DTYPES_IN_WORDS = f"uint8, {', '.join(_FLOATS)}, or int8 with quantization"


def _read_dtype(value: Any) -> str:
    if lookup_dtype(value) is None:
        raise ValueError(f"must be {_DTYPES_IN_WORDS}, not {str(value)[:40]!r}")
    return read_dtype_name(value)


def read_side(value: Any) -> int:
    if is_list(value):
        raise ValueError("must be one number")
    if (side := read_integer(value)) < 1:
        raise ValueError(f"must be at least 1, not {side}")
    if side > MAX_SIDE:
        raise TooLarge(f"a side of {side} pixels is past the limit of {MAX_SIDE}", "size")
    return side


def _read_size(value: Any) -> list[int]:
    sides = read_list(value, read_integer) if is_list(value) else [read_integer(value)] * 2
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"must be [height, width] or one number, each at least 1, not {sides}")
    return list(map(read_side, sides))


def _read_level(value: Any) -> int:
    if not 0 <= (level := read_integer(value)) < LEVELS:
        raise ValueError(f"must hold levels from 0 to 255, not {level}")
    return level


def _read_background(value: Any) -> int | list[int]:
    if is_list(value) and len(value) != 3:
        raise ValueError(f"must be one level, or three for red, green and blue, not {len(value)}")
    return read_list(value, _read_level) if is_list(value) else _read_level(value)


def read_real(value: Any) -> float:
    if isinstance(number := read_number(value), bool) or not abs(number) < 1e30:
        raise ValueError(f"must hold finite numbers of moderate size, not {str(number)[:40]}")
    return float(number)


def _read_border(value: Any) -> float:
    """As for `pad`, it may be infinite or NaN."""
    number = read_number(value)
    return number if isinstance(number, float) else read_real(number)


def _read_divisor(value: Any) -> float:
    if abs(number := read_real(value)) < 1e-30:
        raise ValueError(f"must not be {number:g}, since it divides")
    return number


Side = Annotated[int, read_as(read_side, int)]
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
    visible: Sides | None = None
    matrix: Annotated[Matrix, choice(Matrix)] = "bt601"
    full_range: Boolean = False
    resize: Annotated[Resize, choice(Resize)] = "contain"
    interpolation: Annotated[Interpolation, choice(Interpolation)] = "linear"
    antialias: Boolean = False
    upscale: Boolean = True
    short_side: Side | None = None
    long_side: Side | None = None
    scaled: Sides | None = None
    multiple: Sides | None = None
    align: Annotated[Align, choice(Align, {"centre": "center", "centre_even": "center_even"})] = "center"
    pad_value: Annotated[int | list[int], one_or_list(_read_level, int, longest=None)] = 0
    real_pad_value: Annotated[float | list[float], one_or_list(_read_border, float, longest=None)] | None = None
    background: Annotated[int | list[int], read_as(_read_background, int | list[int])] | None = None
    reverse_channels: Boolean = False
    layout: Annotated[Layout, choice(Layout)] = "hwc"
    dtype: Annotated[str, read_as(_read_dtype, str)] = "uint8"
    quantization: Quantization | None = None
    mean: Annotated[float | list[float], one_or_list(read_real, float, longest=None)] | None = None
    std: Annotated[float | list[float], one_or_list(_read_divisor, float, longest=None)] | None = None
    draft: Boolean = False
    return_mask: Boolean = False

    def check_complete(self) -> None:
        if self.size is None:
            has_rule = self.short_side or self.long_side or self.scaled
            advice = ": it is the canvas. For one that shrinks to the picture, give a large size and multiple 1"
            raise InvalidRequest(f"size is required{advice if has_rule else ''}", "size")
        self._check_one_rule_for_scaling()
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
        """The radius of the antialiasing filter, or 0 if there is none."""
        antialiases = self.antialias or self.interpolation in ("cubic", "lanczos")
        return FILTER_RADII[self.interpolation] if antialiases else 0

    @property
    def named_format(self) -> str | None:
        """`format` if it was given, else None, since `Planes` have a default of their own."""
        return self.format if "format" in self.model_fields_set else None

    def _check_one_rule_for_scaling(self) -> None:
        rules = [name for name in ("scaled", "short_side", "long_side") if getattr(self, name)]
        rivals: list[str] = [name for name in ("resize", "upscale") if name in self.model_fields_set]
        rivals += rules[1:] if self.scaled else []
        if rules and rivals:
            raise InvalidRequest(f"give {rules[0]} or {rivals[0]}, not both: each says how to scale", rules[0])
        if self.short_side and self.long_side and self.short_side > self.long_side:
            raise InvalidRequest(f"long_side {self.long_side} is less than short_side {self.short_side}", "long_side")

    def check_scale(self) -> None:
        """Checks `mean`, `std` and `quantization`. It is not in `check_complete`, so that a stored file still loads."""
        if self.mean is None and self.std is None and not self.quantization:
            return
        lengths = {len(value) for value in (self.mean, self.std) if isinstance(value, list)} or {1}
        if len(lengths) == 1 and 1 <= min(lengths) <= MAX_CHANNELS:  # Any other is refused beside the picture.
            check_scale(*self._conversion_for(min(lengths)))

    def check_background(self, pixels: Picture, field: str) -> None:
        if self.background is not None and pixels.channel_axis == (4,):
            raise InvalidRequest(
                f"background lies under the transparency of a file or a Pillow image, but {field} is an array, whose "
                "fourth channel is data; pass Image.fromarray(pixels), or leave background out",
                "background",
            )

    @property
    def listed_channels(self) -> int | None:
        """How many channels the picture must have, if a field lists a value for each."""
        values = (self.pad_value, self.real_pad_value, self.mean, self.std)
        return next((len(value) for value in values if isinstance(value, list)), None)

    def scaled_size(self, source: Size) -> Size:
        assert self.size is not None
        (height, width), (wanted_height, wanted_width) = source, self.scaled or self.size
        if self.scaled or self.resize == "stretch":
            return wanted_height, wanted_width
        if self.short_side:
            scaled = by_short_side(source, self.short_side, self.long_side)
        elif self.long_side:
            scaled = by_long_side(source, self.long_side)
        else:
            if self.resize == "contain":
                ratio = min(wanted_height / height, wanted_width / width, math.inf if self.upscale else 1)
            else:
                ratio = max(wanted_height / height, wanted_width / width)
            scaled = round(height * ratio), round(width * ratio)
        if max(scaled) > _MAX_SCALED_SIDE:
            name, aim = ("short_side", "reach short_side") if self.short_side else ("resize", "cover the canvas")
            raise TooLarge(f"to {aim}, {width} x {height} pixels would grow past 2^30 a side", name)
        return scaled[0] or 1, scaled[1] or 1

    def apply(self, pictures: Sequence[Picture], least_canvas: Sequence[int] = (1, 1)) -> list[Boxed]:
        """Plans each picture of a batch. They all get one size of canvas."""
        check_same_channels(pictures)
        scaled = [self.scaled_size(picture.full_size) for picture in pictures]
        canvas, boxes = self._canvas_for(scaled, least_canvas), []
        for picture, size in zip(pictures, scaled, strict=True):
            (top, _), (left, _) = paddings = _paddings(self.align, size, canvas)
            height, width = picture.size
            window = WINDOW.pack(0, height, size[0], top, 0, width, size[1], left)
            placement = Placement(picture.full_size, size, paddings, None)
            boxes.append(self._box(picture, canvas, window, (), [placement]))
        return boxes

    def apply_to_regions(
        self, picture: Picture, regions: Sequence[Region], least_canvas: Sequence[int] = (1, 1)
    ) -> Boxed:
        """Plans one canvas for each region, laid out as if the region were a picture."""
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
        plan = LetterboxPlan(picture.size, canvas, windows, *style)
        if plan.filter_radius:
            plan.check_filter_limits()
        shape = (plan.channels, *canvas) if plan.planar else (*canvas, *channel_axis)
        output = Descriptor(find_dtype(self.dtype).name, (*batch_axis, *shape), self.quantization)
        return Boxed(plan, output, placements)

    def _style(self, format: str, channels: int) -> tuple[Any, ...]:
        """A plan's fields from `format` on, which no size changes."""
        if self.reverse_channels and channels < 3:
            raise InvalidRequest(f"reverse_channels needs 3 channels or more, not {channels}", "reverse_channels")
        dtype = find_dtype(self.dtype)
        table, affine = conversion(*self._conversion_for(channels))
        sampling = self.interpolation == "nearest", self.filter_radius
        reading = format, channels, self.reverse_channels, *sampling, self._matrix_for(format)
        return *reading, dtype.numpy.itemsize, self.layout == "chw", table, affine, self._border(channels, table)

    def _conversion_for(self, channels: int) -> tuple[Any, ...]:
        """The arguments of `conversion`."""
        quantization = self.quantization and (self.quantization.scale, self.quantization.zero_point)
        mean, std = self._for_each_channel("mean", channels, 0), self._for_each_channel("std", channels, 1)
        return find_dtype(self.dtype).name, mean, std, quantization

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
    if scaled == canvas:
        return (0, 0), (0, 0)
    down, across = canvas[0] - scaled[0], canvas[1] - scaled[1]
    top, left = _before(align, down), _before(align, across)
    return (top, down - top), (left, across - left)


def _before(align: str, room: int) -> int:
    """How much of the room comes before the picture. Both are negative for an overhang, which is cut as `fit` crops."""
    if room >= 0:
        return offset(align, room)
    return round(room / 2) if align == "center_even" else -offset(align, -room)
