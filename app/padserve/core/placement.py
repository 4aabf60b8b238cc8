"""Where a letterbox put its picture, and the ways back into it."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, overload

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
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
_Rows = TypeVar("_Rows")
_Lists = list[Any] | tuple[Any, ...]
_ANCHORS = {"xywh": 0.0, "cxcywh": 0.5}
"""How far along a box's width and height its first two numbers lie."""


@dataclass(frozen=True, repr=False)
class Placement:
    """Where a picture, or a region of it, lies on its canvas.

    `boxes`, `points` and `maps` take what a model found there back into the picture. Each takes an array or a tensor
    with any leading axes, and gives a new one of the same kind, on the same device.
    """

    _source: Size
    _scaled: Size
    _paddings: tuple[Size, Size]
    _region: Region | None = None
    """None for the whole picture, which is also what a pickle without it gets."""

    @classmethod
    def from_json(cls, fields: Any) -> "Placement":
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
        """`[[top, bottom], [left, right]]`. They are negative where `cover` cut."""
        return Paddings.of(map(list, self._paddings), self.canvas, is_of_canvas=True)

    @property
    def canvas(self) -> list[int]:
        """`[height, width]` of the output."""
        return [side + sum(pair) for side, pair in zip(self._scaled, self._paddings, strict=True)]

    @overload
    def boxes(self, rows: _Lists, format: str = "xyxy", clip: bool = True) -> Array: ...
    @overload
    def boxes(self, rows: _Rows, format: str = "xyxy", clip: bool = True) -> _Rows: ...
    def boxes(self, rows: Any, format: str = "xyxy", clip: bool = True) -> Any:
        """Maps the first four columns into the picture, and keeps the rest, such as a score and a class.

        `xywh` has the top left corner, and `cxcywh` the centre. `clip` keeps the corners within the picture.
        """
        anchor = _ANCHORS.get(_choose(format, BoxFormat, "format"))
        given = read_predictions(rows, "rows")
        mapped = given.copy_as_floats(columns=4)
        for column in (0, 1):
            first, second = mapped[..., column], mapped[..., column + 2]
            if anchor is not None:
                first, second = first - anchor * second, first + (1 - anchor) * second
            low, high = self._map(first, column, clip), self._map(second, column, clip)
            mapped[..., column] = low if anchor is None else low + anchor * (high - low)
            mapped[..., column + 2] = high if anchor is None else high - low
        return given.give_back(mapped)

    @overload
    def points(self, rows: _Lists, clip: bool = True) -> Array: ...
    @overload
    def points(self, rows: _Rows, clip: bool = True) -> _Rows: ...
    def points(self, rows: Any, clip: bool = True) -> Any:
        """Maps the first two columns, x and y, into the picture, and keeps the rest, such as a score."""
        given = read_predictions(rows, "rows")
        mapped = given.copy_as_floats(columns=2)
        for column in (0, 1):
            mapped[..., column] = self._map(mapped[..., column], column, clip)
        return given.give_back(mapped)

    @overload
    def maps(self, y: _Lists, interpolation: str | None = None) -> Array: ...
    @overload
    def maps(self, y: _Rows, interpolation: str | None = None) -> _Rows: ...
    def maps(self, y: Any, interpolation: str | None = None) -> Any:
        """Masks, depth or logits, whose last two axes cover the canvas at any stride, over `region` in its own pixels.

        What lies off the canvas is 0. The default is `linear` for floats, and else `nearest`. The dtype stays.
        """
        given = read_predictions(y, "y")
        if interpolation is None:
            interpolation = "linear" if given.is_float else "nearest"
        is_nearest = _choose(interpolation, Interpolation, "interpolation") == "nearest"
        x0, y0, x1, y1 = self.region
        (top, _), (left, _) = self._paddings
        height, width = self.canvas
        down, across = Placed(y1 - y0, self._scaled[0], top, height), Placed(x1 - x0, self._scaled[1], left, width)
        return sample_maps(given, down, across, is_nearest)

    def to_source(self, points: ArrayLike) -> Array:
        """The last axis holds nothing but x, y pairs. The result is clipped to the picture."""
        try:
            given = np.asarray(points)
        except (ValueError, TypeError) as error:
            raise InvalidRequest(f"points is not an array: {error}", "points") from None
        if not given.ndim or given.shape[-1] % 2 or given.dtype == bool or not np.can_cast(given.dtype, float):
            raise InvalidRequest(
                "points must be numbers with x, y pairs on the last axis, "
                f"not {given.dtype} of shape {list(given.shape)}; boxes and points keep further columns",
                "points",
            )
        if given.shape[-1] == 6:
            message = "to_source maps a last axis of 6 as three points; for a box with a score and a class, use boxes"
            warnings.warn(message, UserWarning, stacklevel=2)
        pairs = given.reshape(-1, 2).astype(float)
        mapped = np.stack([self._map(pairs[:, column], column, True) for column in (0, 1)], -1).reshape(given.shape)
        return mapped.astype(np.float32) if given.dtype == np.float32 else mapped

    def _map(self, coordinates: Any, column: int, clip: bool) -> Any:
        """Column 0 is x, and 1 is y."""
        axis = 1 - column
        mapped = (coordinates - self._paddings[axis][0]) / self.scale[axis] + self.region[column]
        return mapped.clip(0, self._source[axis]) if clip else mapped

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


def _choose(given: Any, names: Any, field: str) -> str:
    name = str(given).strip().lower()
    if name not in get_args(names):
        raise InvalidRequest(f"{field} must be one of {', '.join(get_args(names))}, not {str(given)[:40]!r}", field)
    return name
