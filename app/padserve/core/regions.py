"""Boxes in a picture, as the whole pixels that a letterbox takes."""

from math import ceil, floor, isnan
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer

from padserve.core.schema import is_list, read_as
from padserve.errors import InvalidRequest, TooLarge

MAX_REGIONS = 4096
_LEAST, _MOST = -(2.0**30), 2.0**30
Region = tuple[int, int, int, int]
"""x0, y0, x1, y1."""


def read_regions(rows: Any) -> list[Region]:
    """Rows of boxes as regions. Each is rounded outward, to at least one pixel."""
    if is_list(rows) and len(rows) > MAX_REGIONS:
        raise TooLarge(f"regions has {len(rows)} rows, past the limit of {MAX_REGIONS}", "regions")
    regions: list[Region] = []
    for x0, y0, x1, y1 in _boxes_of(rows):
        if not (_LEAST <= x0 <= x1 <= _MOST and _LEAST <= y0 <= y1 <= _MOST):
            box, field = [x0, y0, x1, y1], f"regions.{len(regions)}"
            raise InvalidRequest(f"{field}, {box}, {_fault_of(box)}", field)
        left, top, right, bottom = floor(x0), floor(y0), ceil(x1), ceil(y1)
        regions.append((left, top, right if right > left else left + 1, bottom if bottom > top else top + 1))
    return regions


def _boxes_of(rows: Any) -> list[list[float]]:
    form = "regions must be rows of numbers that begin x0, y0, x1, y1"
    try:
        if isinstance(rows, (list, tuple)):  # What follows the box may be anything, such as a label.
            rows = [row[:4] if isinstance(row, (list, tuple)) else row for row in rows]
        boxes = np.asarray(rows)
    except (ValueError, TypeError, RuntimeError):
        raise InvalidRequest(form, "regions") from None
    if boxes.shape == (0,):
        return []
    if boxes.ndim != 2 or boxes.shape[1] < 4 or boxes.dtype == bool or not np.can_cast(boxes.dtype, float):
        raise InvalidRequest(f"{form}, not {boxes.dtype} of shape {list(boxes.shape)}", "regions")
    return boxes[:, :4].tolist()  # type: ignore[no-any-return]


def _fault_of(box: list[float]) -> str:
    if any(map(isnan, box)):
        return "holds NaN"
    if box[2] < box[0] or box[3] < box[1]:
        return "is inside out: it must be x0, y0, x1, y1, with x0 <= x1 and y0 <= y1"
    return "reaches past the limit of 2^30 pixels"


Regions = Annotated[list[Region], read_as(read_regions, list[list[float]]), PlainSerializer(list, Any)]
