"""Where a letterbox put its picture."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from padserve.core.dtypes import Array
from padserve.core.resampling import Size
from padserve.errors import InvalidRequest


@dataclass(frozen=True, repr=False)
class Placement:
    """Where a picture lies on its canvas. `to_source` maps what a model found there back into the picture."""

    _source: Size
    _scaled: Size
    _paddings: tuple[Size, Size]

    @classmethod
    def from_json(cls, fields: Any) -> "Placement":
        (height, width), (down, across), (rows, columns) = fields["source_shape"], fields["scale"], fields["paddings"]
        return cls((height, width), (round(height * down), round(width * across)), (tuple(rows), tuple(columns)))

    @property
    def source_shape(self) -> list[int]:
        """`[height, width]`, once the picture is turned."""
        return list(self._source)

    @property
    def scale(self) -> list[float]:
        """`[y, x]`: the scaled side over the source's."""
        return [self._scaled[0] / self._source[0], self._scaled[1] / self._source[1]]

    @property
    def paddings(self) -> list[list[int]]:
        """`[[top, bottom], [left, right]]`."""
        return list(map(list, self._paddings))

    @property
    def canvas(self) -> list[int]:
        """`[height, width]` of the output."""
        return [side + sum(pair) for side, pair in zip(self._scaled, self._paddings, strict=True)]

    def to_source(self, points: ArrayLike) -> Array:
        """The last axis holds x, y pairs, so 4 for boxes. The result is clipped to the picture."""
        try:
            given = np.asarray(points)
        except (ValueError, TypeError) as error:
            raise InvalidRequest(f"points is not an array: {error}", "points") from None
        if not given.ndim or given.shape[-1] % 2 or given.dtype == bool or not np.can_cast(given.dtype, float):
            raise InvalidRequest(
                "points must be numbers with x, y pairs on the last axis, "
                f"not {given.dtype} of shape {list(given.shape)}",
                "points",
            )
        (top, _), (left, _) = self._paddings
        pairs = (given.reshape(-1, 2) - np.array([left, top], float)) / self.scale[::-1]
        mapped: Array = pairs.clip(0, self._source[::-1]).reshape(given.shape)
        return mapped.astype(np.float32) if given.dtype == np.float32 else mapped

    def to_json(self) -> dict[str, Any]:
        return {"source_shape": self.source_shape, "scale": self.scale, "paddings": self.paddings}

    def __repr__(self) -> str:
        return "Placement({})".format(", ".join(f"{name}={value}" for name, value in self.to_json().items()))
