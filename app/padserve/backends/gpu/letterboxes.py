"""What OpenCL and CUDA share of a letterbox: its table, its kernels, and how much each of them is given."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from padserve._native import LetterboxKernel, instruction_sets
from padserve.core.frames import MAX_CHANNELS, Channel, Strides
from padserve.core.resampling import MATRIX, LetterboxPlan
from padserve.errors import TooLarge

NARROW_PICTURE_BYTES = (1 << 31) - (1 << 16)
"""A letterbox's offsets below this take 32 bits."""
_LARGEST_BYTES = NARROW_PICTURE_BYTES // 2
_NARROWED_BYTES_AT_ONCE = 1 << 28
_HEAD_BYTES = 160
_TAPS_AT_ONCE = 1 << 14
_SHORTEST_ROW_FOR_WORDS = 32
ROWS = 4
"""How many rows each work item takes."""


class Pass(NamedTuple):
    kernel: str
    file: str
    work_items: int
    """For one canvas."""
    style: dict[str, int]
    """The definitions for a build that serves only plans like this one."""
    pixel_bytes: int = 0
    """The definition PIXEL_BYTES of antialias.cl."""


class DeviceLetterbox(NamedTuple):
    """A plan, for pictures with certain strides."""

    table: bytes
    """The struct `Letterbox` of canvas.cl, and what lies behind it."""
    channels: tuple[Channel, ...]
    """The last one is repeated to make four."""
    passes: list[Pass]
    narrowed_pixels: int
    """For each canvas: how many antialiasing keeps between its passes, at 4 bytes each."""

    def canvases_at_once(self, canvases: int) -> int:
        return min(canvases, max(1, _NARROWED_BYTES_AT_ONCE // max(4 * self.narrowed_pixels, 1)))


def for_device(plan: LetterboxPlan, strides: Strides) -> DeviceLetterbox:
    channels = plan.find_channels(strides)
    head, (height, width) = _head(plan, channels) + plan.table, plan.canvas
    padded = channels + channels[-1:] * (MAX_CHANNELS - len(channels))
    reading = {"CHANNELS": plan.channels, "ELEMENT_BYTES": plan.width, "PLANAR": 0, "IS_YUV": int(bool(plan.matrix))}
    style = reading | {"PLANAR": int(plan.planar)}
    canvas_items = -(-height // ROWS) * width
    if not plan.filter_radius:
        only = Pass("letterbox", "opencl/letterbox.cl", canvas_items, style)
        return DeviceLetterbox(b"".join([head, *_taps_of_canvases(plan)]), padded, [only], 0)

    filters = LetterboxKernel(*plan, instruction_sets()[0], 1).device_filters(_LARGEST_BYTES)
    if filters is None:
        raise TooLarge("antialiasing's weights are past the limit of 1 GiB for a letterbox on a device", "antialias")
    _, rows, _, columns = np.frombuffer(filters, np.int32, 4 * plan.canvases).reshape(-1, 4).T.astype(np.int64)
    narrowed_pixels, work_items = int((rows * columns).max(initial=1)), (-(-rows // ROWS) * columns).max(initial=1)
    _check_size("a picture that is scaled along x alone", 4 * narrowed_pixels)
    across = Pass("across", "opencl/antialias.cl", int(work_items), reading, _pixel_bytes(plan, channels))
    down = Pass("down", "opencl/antialias.cl", canvas_items, style | {"IS_YUV": 0})
    return DeviceLetterbox(head + filters, padded, [across, down], narrowed_pixels)


def _check_size(what: str, size: int) -> None:
    if size > _LARGEST_BYTES:
        raise TooLarge(f"{what} of {size} bytes is past the limit of 1 GiB for a letterbox on a device")


def _head(plan: LetterboxPlan, channels: Sequence[Channel]) -> bytes:
    height, width = plan.source
    span = max(abs(each.pair_stride) * height // 2 + abs(each.pixel_stride) * width for each in channels)
    _check_size("a picture or a canvas", max(span // 2, plan.input_bytes, plan.canvas_bytes))
    matrix = MATRIX.unpack(plan.matrix.ljust(MATRIX.size, b"\0"))
    fields = [*plan.canvas, plan.canvases, plan.channels, plan.width, plan.planar, bool(plan.matrix), height, *matrix]
    for index, border in enumerate(np.frombuffer(plan.border, f"u{plan.width}").tolist()):
        fields += [*channels[index][2:], border]
    return np.array(fields, np.int64).astype(np.int32).tobytes().ljust(_HEAD_BYTES, b"\0")


def _taps_of_canvases(plan: LetterboxPlan) -> Iterator[bytes]:
    count = max(1, _TAPS_AT_ONCE // sum(plan.canvas))
    for first in range(0, plan.canvases, count):
        axes = [np.stack(plan.taps(axis, slice(first, first + count)), axis=2) for axis in (0, 1)]
        yield np.concatenate(axes, axis=1, dtype=np.int32).tobytes()


def _pixel_bytes(plan: LetterboxPlan, channels: Sequence[Channel]) -> int:
    """From one pixel to the next, if the rows can be read in words. What is read past a row then lies in the array."""
    step, offsets = channels[0].pixel_stride, [channel.offset for channel in channels]
    if plan.matrix or abs(channels[0].row_stride) < _SHORTEST_ROW_FOR_WORDS:
        return 0
    return step if step == 1 or (step in (3, 4) and max(offsets) - min(offsets) < step) else 0
