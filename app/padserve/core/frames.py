"""How pictures lie in arrays: the formats, their shapes, and where each channel's samples are."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from padserve.core.plan import OPEN
from padserve.errors import InvalidRequest, TooLarge

Format = Literal["packed", "planar", "nv12", "nv21", "i420", "yuyv", "uyvy"]
Size = tuple[int, int]
"""Height, then width."""
Strides = tuple[tuple[int, ...], ...]
"""In bytes, for each of a picture's arrays."""
_Plane = TypeVar("_Plane")

MAX_CHANNELS = 4
YUV_420, YUV_422 = ("nv12", "nv21", "i420"), ("yuyv", "uyvy")
YUV = (*YUV_420, *YUV_422)
_TALLEST_NARROW_FRAME = 48


class Planes(Generic[_Plane]):
    """One YUV picture whose planes lie apart: `Planes(y, uv)` as in NV12, or `Planes(y, u, v)` as in I420.

    `uv` is `[height / 2, width]` or `[height / 2, width / 2, 2]`. For NV21's order, also say `format="nv21"`.
    """

    def __init__(
        self, y: _Plane, u: _Plane | None = None, v: _Plane | None = None, *, uv: _Plane | None = None
    ) -> None:
        if (u is None) == (uv is None) or (uv is not None and v is not None):
            raise InvalidRequest("Planes takes y and uv, or y, u and v", "picture")
        self.arrays = tuple([plane for plane in (y, u, v, uv) if plane is not None])


class Picture(NamedTuple):
    shape: tuple[int, ...]
    """The shape of its array. For `Planes`, that of the one array that would hold them all."""
    full_size: Size
    """The same as `size`, unless it was decoded at a reduced one."""
    format: str = "packed"
    buffer_shape: tuple[int, ...] | None = None
    """With `visible`, the shape of the larger array in whose top left the picture lies."""

    @classmethod
    def of(
        cls, dtype: Any, shape: Sequence[int], field: str, format: str = "packed", visible: Sequence[int] | None = None
    ) -> "Picture":
        if dtype != "uint8" or not _is_shaped_for(format, shape):
            subject = field if format == "packed" else f"for format {format}, {field}"
            raise InvalidRequest(
                f"{subject} must be uint8 of shape {describe_shape(format)}, with no length 0, "
                f"not {dtype} of shape {list(shape)}{_advice(dtype, shape, format)}",
                field,
            )
        if max(shape) >> 31:
            raise TooLarge(f"{field} has a side of {max(shape)} pixels, past the limit of 2^31", field)
        size = _size_of(format, shape)
        if format in YUV:
            _check_even(size, format, field)
        if visible is None:
            return cls(tuple(shape), size, format)
        size = _check_visible(visible, size, format)
        channels = shape[0 if format == "planar" else -1]
        return cls(array_shape(format, size, channels)[: len(shape)], size, format, tuple(shape))

    @classmethod
    def of_planes(cls, planes: Sequence[tuple[str, Sequence[int]]], field: str, format: str | None) -> "Picture":
        """Describes `Planes` by each one's dtype and shape. With no format named, two are nv12 and three are i420."""
        formats = ("nv12", "nv21") if len(planes) == 2 else ("i420",)
        if format not in (None, *formats):
            raise InvalidRequest(
                f"{field} has {len(planes)} planes, as {' and '.join(formats)}, not {format}", "format"
            )
        (dtype, shape), *chroma = planes
        if dtype != "uint8" or len(shape) != 2 or 0 in shape:
            raise InvalidRequest(f"{field}.y must be uint8 of [height, width], not {dtype} of {list(shape)}", field)
        height, width = shape
        _check_even((height, width), format or formats[0], field)
        half = [height // 2, width // 2]
        names, allowed = (["uv"], [[half[0], width], [*half, 2]]) if len(planes) == 2 else (["u", "v"], [half])
        for name, (dtype, shape) in zip(names, chroma, strict=True):
            if dtype != "uint8" or list(shape) not in allowed:
                raise InvalidRequest(
                    f"beside a y of {[height, width]}, {field}.{name} must be uint8 of "
                    f"{' or '.join(map(str, allowed))}, not {dtype} of {list(shape)}",
                    field,
                )
        return cls.of("uint8", (height * 3 // 2, width), field, format or formats[0])

    def visible_part(self, buffer: Any) -> tuple[Any, ...]:
        """Views of the picture's pixels or planes, in any library's array of `buffer_shape`."""
        height, width = self.size
        if self.format not in YUV_420:
            return (buffer[:, :height, :width] if self.format == "planar" else buffer[:height, :width],)
        rows, columns = _size_of(self.format, buffer.shape)
        chroma = [buffer[rows:]]
        if self.format == "i420":
            both = buffer[rows:].reshape(2, rows // 2, columns // 2)
            chroma = [both[0], both[1]]
        return visible_planes((buffer[:rows], *chroma), self.size, self.format)

    @property
    def size(self) -> Size:
        return _size_of(self.format, self.shape)

    @property
    def channel_axis(self) -> tuple[int, ...]:
        """What an output in `hwc` has after its height and width. A picture with no such axis gets none."""
        return (3,) if self.format in YUV else self.shape[:1] if self.format == "planar" else self.shape[2:]


ONE_RGB_PIXEL = Picture((1, 1, 3), (1, 1))
"""Stands for a file that has not been decoded."""


def describe_shape(format: str) -> str:
    if format in YUV:
        return "[height * 3 / 2, width]" if format in YUV_420 else "[height, width, 2]"
    channels = f"1 to {MAX_CHANNELS} channels"
    return f"[{channels}, height, width]" if format == "planar" else f"[height, width] or [height, width, {channels}]"


def _is_shaped_for(format: str, shape: Sequence[int]) -> bool:
    if 0 in shape:
        return False
    if format in YUV_420:
        return len(shape) == 2 and shape[0] % 3 == 0
    if len(shape) != 3:
        return len(shape) == 2 and format == "packed"
    return shape[2] == 2 if format in YUV_422 else shape[0 if format == "planar" else 2] <= MAX_CHANNELS


def _advice(dtype: Any, shape: Sequence[int], format: str) -> str:
    """What to write, where the shape or the dtype shows what was meant."""
    if dtype != "uint8":
        return "; give the levels from 0 to 255, since the letterbox does the normalising"
    if format in YUV_420 and len(shape) == 2 and shape[0] % 3:
        return f"; below {shape[0]} rows of luma, it lacks the {shape[0] // 2} rows of chroma"
    if format == "packed" and len(shape) == 3 and _is_shaped_for("planar", shape):
        return "; for channels first, give format planar"
    if format == "planar" and _is_shaped_for("packed", shape):
        return "; for channels last, leave format out, and give layout chw if the output is to have them first"
    return ""


def _check_visible(visible: Sequence[int], whole: Sequence[int], format: str) -> Size:
    height, width = visible
    if height > whole[0] or width > whole[1]:
        advice = "; its height comes first" if width <= whole[0] and height <= whole[1] else ""
        if format in YUV_420 and whole[0] < height <= whole[0] * 3 // 2 and not advice:
            advice = "; does it lack the rows of chroma, which make it half as tall again?"
        raise InvalidRequest(f"visible is {list(visible)}, but the buffer holds only {list(whole)}{advice}", "visible")
    if format in YUV:
        _check_even((height, width), format, "visible")
    return height, width


def visible_planes(planes: Sequence[Any], visible: Sequence[int], format: str) -> tuple[Any, ...]:
    """Views of the top left of each. A plane of a wrong rank is left as it is, for `Picture.of_planes` to refuse."""
    y, *chroma = planes
    if any(plane.ndim < 2 for plane in planes):
        return tuple(planes)
    height, width = _check_visible(visible, y.shape[:2], format)
    is_interleaved = len(chroma) == 1 and chroma[0].ndim == 2
    return y[:height, :width], *(plane[: height // 2, : width if is_interleaved else width // 2] for plane in chroma)


def check_rows_adjoin(i420: Any, field: str) -> None:
    """Two rows of chroma share a row of the array, so a slice of its columns holds the wrong ones."""
    *_, row, pixel = i420.stride() if hasattr(i420, "stride") else i420.strides
    if row != pixel * i420.shape[-1]:
        raise InvalidRequest(
            f"{field} is a view of i420 whose rows do not lie end to end, which misplaces its chroma; "
            "pass the whole buffer with visible=[height, width], or Planes",
            field,
        )


def check_chroma_rows(format: str, shape: Sequence[int] | None, nbytes: int) -> None:
    """Refuses the picture's own height and width as the `shape` of bare pixels that also hold chroma."""
    if format in YUV and shape is not None and len(shape) == 2 and min(shape) > 0:
        height, width = shape
        whole = array_shape(format, (height, width), 3)
        if nbytes == math.prod(whole):
            raise InvalidRequest(
                f"shape {list(shape)} lacks the chroma that the data holds: in {format}, a picture of that size "
                f"has the shape {describe_shape(format)}, so write {','.join(map(str, whole))}",
                "shape",
            )


def _size_of(format: str, shape: Sequence[int]) -> Size:
    if format in YUV_420:
        return shape[0] // 3 * 2, shape[1]
    return (shape[1], shape[2]) if format == "planar" else (shape[0], shape[1])


def _check_even(size: Size, format: str, field: str) -> None:
    if size[1] % 2 or (format in YUV_420 and size[0] % 2):
        side, length = ("width", size[1]) if size[1] % 2 else ("height", size[0])
        raise InvalidRequest(f"{field} has an odd {side}, {length}, and format {format} needs an even one", field)


def is_stack(format: str, array: Any) -> bool:
    """Whether it is several pictures. One of packed pixels is not taken for many tall and very narrow frames."""
    rank = getattr(array, "ndim", 0)
    if format in YUV_420:
        return rank == 3 and bool(array.shape[2] > MAX_CHANNELS or array.shape[1] <= _TALLEST_NARROW_FRAME)
    return rank == 4


def array_shape(format: str, size: Size, channels: int) -> tuple[int, ...]:
    """The shape of the array that holds such a picture. A side may be `OPEN`."""
    if format in YUV_420:
        return OPEN if size[0] == OPEN else size[0] * 3 // 2, size[1]
    return (channels, *size) if format == "planar" else (*size, 2 if format in YUV_422 else channels)


def check_same_channels(pictures: Sequence[Picture]) -> None:
    for index, picture in enumerate(pictures[1:], 1):
        if picture.channel_axis != pictures[0].channel_axis:
            raise InvalidRequest(
                f"the pictures must have the same channels, but picture {index} has shape {list(picture.shape)} "
                f"and picture 0 {list(pictures[0].shape)}",
                f"picture.{index}",
            )


def check_takes_files(format: str, field: str) -> None:
    if format != "packed":
        raise InvalidRequest(f"format {format} is for an array of pixels, but {field} is a file or an image", "format")


class Channel(NamedTuple):
    """Row r of its samples begins at `offset + r // 2 * pair_stride + r % 2 * row_stride` in one of the arrays.

    Rows go in pairs because in I420 two rows of chroma share a row of the array, whatever its stride.
    """

    array: int
    offset: int
    pixel_stride: int
    row_stride: int
    pair_stride: int
    halved_y: bool = False
    halved_x: bool = False
    """Whether a sample serves two rows, and two columns."""


@lru_cache(256)
def find_channels(format: str, size: Size, channels: int, reverse: bool, strides: Strides) -> tuple[Channel, ...]:
    """Where each channel lies, in the output's order. For YUV: Y, then the first and the last channel's chroma."""
    if format in YUV:
        y, u, v = _yuv_422(format, *strides[0]) if format in YUV_422 else _yuv_420(format, size, strides)
        return (y, u, v) if reverse else (y, v, u)
    if format == "planar":
        apart, row, pixel = strides[0]
    else:
        row, pixel, apart = (*strides[0], 0)[:3]
    order = [2, 1, 0, 3][:channels] if reverse else range(channels)
    return tuple([Channel(0, index * apart, pixel, row, 2 * row) for index in order])


def _yuv_422(format: str, row: int, pixel: int, byte: int) -> list[Channel]:
    luma, chroma = (0, byte) if format == "yuyv" else (byte, 0)
    u = Channel(0, chroma, 2 * pixel, row, 2 * row, halved_x=True)
    return [Channel(0, luma, pixel, row, 2 * row), u, u._replace(offset=chroma + pixel)]


def _yuv_420(format: str, size: Size, strides: Strides) -> list[Channel]:
    (height, width), (row, pixel) = size, strides[0]
    y = Channel(0, 0, pixel, row, 2 * row)
    if len(strides) == 3:
        return [y, *(Channel(at, 0, strides[at][1], strides[at][0], 2 * strides[at][0], True, True) for at in (1, 2))]
    if format == "i420":
        half_row = width // 2 * pixel
        u = Channel(0, height * row, pixel, half_row, row, True, True)
        v = u._replace(offset=u.offset + height // 4 * row)
        if height % 4:  # V begins in the middle of a row.
            v = v._replace(offset=v.offset + half_row, row_stride=row - half_row)
        return [y, u, v]
    array, offset = (1, 0) if len(strides) == 2 else (0, height * row)
    row, *inner = strides[-1]
    pixel, byte = inner if len(inner) == 2 else (2 * inner[0], inner[0])
    first = Channel(array, offset, pixel, row, 2 * row, True, True)
    second = first._replace(offset=offset + byte)
    return [y, first, second] if format == "nv12" else [y, second, first]
