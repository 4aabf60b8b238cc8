"""Where a letterbox put its picture, and the ways back into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, TypeVar, Unpack, get_args, overload

import numpy as np
from numpy.typing import ArrayLike

from padserve.core.dtypes import Array
from padserve.core.frames import Size
from padserve.core.maps import Placed, sample_maps
from padserve.core.paddings import Paddings
from padserve.core.predictions import read_predictions
from padserve.core.regions import Region
from padserve.errors import InvalidRequest

Interpolation = Literal["linear", "nearest"]
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yxyx"]
Destination = Literal["source", "canvas"]
Normalized = Literal["canvas", "content"]
_Rows = TypeVar("_Rows")
_Lists = list[Any] | tuple[Any, ...]
_ANCHORS = {"xywh": 0.0, "cxcywh": 0.5}
"""How far along a box's width and height its first two numbers lie."""
_YOLO_STRIDES = (8, 16, 32)
_MOST_PLAUSIBLE_COLUMNS = 1024


class _Direction(TypedDict, total=False):
    to: str
    normalized: str | None


@dataclass(frozen=True, repr=False)
class Placement:
    """Where a picture, or a region of it, lies on its canvas.

    `boxes`, `points` and `maps` take what a model found there back into the picture. Each takes an array or a tensor
    with any leading axes, and gives a new one of the same kind, on the same device.
    """

    _source: Size
    _scaled: Size
    _paddings: tuple[Size, Size]
    _region: Region | None
    """None for the whole picture."""

    @classmethod
    def from_json(cls, fields: Any) -> "Placement":
        """Reads what `to_json` gives. Without `region`, the placement is of the whole picture."""
        (height, width), (down, across), (rows, columns) = fields["source_shape"], fields["scale"], fields["paddings"]
        whole = (0, 0, width, height)
        x0, y0, x1, y1 = fields.get("region", whole)
        region, scaled = (x0, y0, x1, y1), (round((y1 - y0) * down), round((x1 - x0) * across))
        return cls((height, width), scaled, (tuple(rows), tuple(columns)), None if region == whole else region)

    @property
    def source_shape(self) -> list[int]:
        """`[height, width]` of the whole picture, once it is turned."""
        return list(self._source)

    @property
    def region(self) -> list[int]:
        """`[x0, y0, x1, y1]`, in whole pixels. It may stick out of the picture."""
        return list(self._region or (0, 0, self._source[1], self._source[0]))

    @property
    def scale(self) -> list[float]:
        """`[y, x]`: the scaled side over the region's."""
        x0, y0, x1, y1 = self.region
        return [self._scaled[0] / (y1 - y0), self._scaled[1] / (x1 - x0)]

    @property
    def paddings(self) -> list[list[int]]:
        """`[[top, bottom], [left, right]]`. They are negative where the canvas cut the picture."""
        return Paddings.of(map(list, self._paddings), self.canvas, is_of_canvas=True)

    @property
    def canvas(self) -> list[int]:
        """`[height, width]` of the output."""
        return [side + sum(pair) for side, pair in zip(self._scaled, self._paddings, strict=True)]

    @overload
    def boxes(self, rows: _Lists, format: str = "xyxy", clip: bool = True, **way: Unpack[_Direction]) -> Array: ...
    @overload
    def boxes(self, rows: _Rows, format: str = "xyxy", clip: bool = True, **way: Unpack[_Direction]) -> _Rows: ...
    def boxes(
        self, rows: Any, format: str = "xyxy", clip: bool = True, *, to: str = "source", normalized: str | None = None
    ) -> Any:
        """Maps the first four columns into the picture, and keeps the rest, such as a score and a class.

        `xywh` has the top left corner, `cxcywh` the centre, and `yxyx` y first. `clip` keeps the corners within the
        picture. `to="canvas"` maps the other way. With `normalized`, the numbers on the canvas's side are fractions:
        of the whole `"canvas"`, or of the `"content"` that the picture covers.
        """
        format, given = _choose(format, BoxFormat, "format"), read_predictions(rows, "rows")
        self._check_not_transposed(tuple(given.array.shape))
        mapped, anchor = given.copy_as_floats(columns=4), _ANCHORS.get(format)
        for column, axis in enumerate((0, 1) if format == "yxyx" else (1, 0)):
            first, second = mapped[..., column], mapped[..., column + 2]
            if anchor is not None:
                first, second = first - anchor * second, first + (1 - anchor) * second
            low, high = self._map(first, axis, clip, to, normalized), self._map(second, axis, clip, to, normalized)
            mapped[..., column] = low if anchor is None else low + anchor * (high - low)
            mapped[..., column + 2] = high if anchor is None else high - low
        return given.give_back(mapped)

    @overload
    def points(self, rows: _Lists, clip: bool = True, **way: Unpack[_Direction]) -> Array: ...
    @overload
    def points(self, rows: _Rows, clip: bool = True, **way: Unpack[_Direction]) -> _Rows: ...
    def points(self, rows: Any, clip: bool = True, *, to: str = "source", normalized: str | None = None) -> Any:
        """As `boxes`, for the first two columns, x and y."""
        given = read_predictions(rows, "rows")
        mapped = given.copy_as_floats(columns=2)
        for column, axis in enumerate((1, 0)):
            mapped[..., column] = self._map(mapped[..., column], axis, clip, to, normalized)
        return given.give_back(mapped)

    @overload
    def maps(self, y: _Lists, interpolation: str | None = None, *, axes: Sequence[int] | None = None) -> Array: ...
    @overload
    def maps(self, y: _Rows, interpolation: str | None = None, *, axes: Sequence[int] | None = None) -> _Rows: ...
    def maps(self, y: Any, interpolation: str | None = None, *, axes: Sequence[int] | None = None) -> Any:
        """Masks, depth or logits, which cover the canvas at any stride, over `region` in its own pixels.

        `axes` are those along the canvas's height and width, by default the last two. What lies off the canvas is 0.
        `interpolation` is by default `linear` for floats, and else `nearest`. The dtype stays.
        """
        given = read_predictions(y, "y")
        if interpolation is None:
            interpolation = "linear" if given.is_float else "nearest"
        is_nearest = _choose(interpolation, Interpolation, "interpolation") == "nearest"
        x0, y0, x1, y1 = self.region
        (top, _), (left, _) = self._paddings
        height, width = self.canvas
        down, across = Placed(y1 - y0, self._scaled[0], top, height), Placed(x1 - x0, self._scaled[1], left, width)
        return sample_maps(given, down, across, is_nearest, axes)

    def to_source(self, points: ArrayLike) -> Array:
        """The last axis is x, y or x0, y0, x1, y1. The result is clipped to the picture."""
        try:
            given = np.asarray(points)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InvalidRequest(f"points is not an array: {error}", "points") from None
        is_shaped = given.shape[-1:] in ((2,), (4,)) or given.shape == (0,)
        if not is_shaped or given.dtype == bool or not np.can_cast(given.dtype, float):
            raise InvalidRequest(
                f"points must be numbers with a last axis of 2 or 4, not {given.dtype} of shape {list(given.shape)}; "
                "for rows with further columns, such as a score, use boxes or points",
                "points",
            )
        mapped = self.points(given.reshape(-1, 2).astype(float)).reshape(given.shape)
        return mapped.astype(np.float32) if given.dtype == np.float32 else mapped

    def _map(self, coordinates: Any, axis: int, clip: bool, to: str, normalized: str | None) -> Any:
        if clip not in (True, False):
            raise InvalidRequest('clip must be true or false; a direction is given by name, as to="canvas"', "clip")
        before, scale, start = self._paddings[axis][0], self.scale[axis], self.region[1 - axis]
        origin, unit = self._fractions_of(normalized, axis) if normalized else (0, 1)
        if to == "source" or _choose(to, Destination, "to") == "source":
            pixels = coordinates * unit + origin if normalized else coordinates
            mapped = (pixels - before) / scale + start
            return mapped.clip(0, self._source[axis]) if clip else mapped
        pixels = (coordinates - start) * scale + before
        return ((pixels.clip(*self._content(axis)) if clip else pixels) - origin) / unit

    def _fractions_of(self, normalized: str, axis: int) -> tuple[float, float]:
        """Where on the canvas the fraction 0 lies, and how many pixels make 1."""
        if _choose(normalized, Normalized, "normalized") == "canvas":
            return 0, self.canvas[axis]
        low, high = self._content(axis)
        return low, high - low or 1  # A region may miss the picture.

    def _content(self, axis: int) -> tuple[float, float]:
        """Where the part of the canvas that the picture covers begins and ends."""
        start, end = self.region[1 - axis :: 2]
        scaled, (before, after) = self._scaled[axis], self._paddings[axis]
        edges = max(start, 0), min(end, self._source[axis])
        low, high = ((edge - start) * scaled / (end - start) + before for edge in edges)
        canvas = before + scaled + after
        return min(max(low, 0), canvas), min(max(high, 0), canvas)

    def _check_not_transposed(self, shape: tuple[int, ...]) -> None:
        """A YOLO model's raw output has a column for each cell of its three grids, and so a box in each column."""
        if len(shape) > 1 and shape[-1] > _MOST_PLAUSIBLE_COLUMNS:
            height, width = self.canvas
            if shape[-1] == sum((height // stride) * (width // stride) for stride in _YOLO_STRIDES):
                message = f"rows has shape {list(shape)}, with a box in each column; swap its last two axes"
                raise InvalidRequest(message, "rows")

    def to_json(self) -> dict[str, Any]:
        return {
            "source_shape": self.source_shape,
            "scale": self.scale,
            "paddings": list(self.paddings),
            "region": self.region,
        }

    def __repr__(self) -> str:
        shown = [f"{name}={value}" for name, value in self.to_json().items() if name != "region" or self._region]
        return f"Placement({', '.join(shown)})"


def draw_masks(placements: Sequence[Placement], masks: Array) -> Array:
    """Makes a dense array of canvases true at just those pixels whose centre is on the picture."""
    masks[...] = False
    for mask, placement in zip(masks.reshape(-1, *masks.shape[-2:]), placements, strict=True):
        top, bottom, left, right = (math.ceil(edge - 0.5) for axis in (0, 1) for edge in placement._content(axis))
        mask[top:bottom, left:right] = True
    return masks


def _choose(given: Any, names: Any, field: str) -> str:
    name = str(given).strip().lower()
    if name not in get_args(names):
        raise InvalidRequest(f"{field} must be one of {', '.join(get_args(names))}, not {str(given)[:40]!r}", field)
    return name
