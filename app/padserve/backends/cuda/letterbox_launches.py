"""Letterboxes between addresses on a device."""

import struct
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from padserve.backends.cuda.streams import Stream, argument, build, device_at, stage
from padserve.backends.gpu.tables import LETTERBOX_ROWS, letterbox_style, letterbox_table, letterbox_work_items
from padserve.core.cache import BoundedCache
from padserve.core.frames import Strides
from padserve.core.resampling import LetterboxPlan

_FILES = ("cuda/opencl.cuh", "opencl/letterbox.cl", "cuda/letterbox.cu")
_MOST_PICTURES = 128
_HEAD = struct.Struct("=2Q4q")
_LAUNCH_BYTES = _HEAD.size + 3 * 8 * _MOST_PICTURES
_tables: BoundedCache[tuple[LetterboxPlan, Strides], bytes] = BoundedCache(64)


class Pictures(NamedTuple):
    """Pictures that differ only in where they lie, and so share a launch."""

    plan: LetterboxPlan
    strides: Strides
    addresses: Sequence[Sequence[int]]
    """For each picture, those of its arrays."""


def letterbox(stream: Stream, groups: Sequence[Pictures], out: int) -> None:
    """Enqueues the work. The canvases follow one another from `out` on."""
    device = device_at(stream.device)
    staged = {kind: stage(stream, _table(*kind)) for kind in {group[:2] for group in groups}}
    for plan, strides, addresses in groups:
        kernel = build(device, *_FILES, WIDE=1, ROWS=LETTERBOX_ROWS, PICTURES=_MOST_PICTURES, **letterbox_style(plan))
        channels = plan.find_channels(strides)
        channels += channels[-1:] * (4 - len(channels))
        offsets, arrays = [channel.offset for channel in channels], [channel.array for channel in channels[:3]]
        for first in range(0, len(addresses), _MOST_PICTURES):
            part = addresses[first : first + _MOST_PICTURES]
            pictures = array("Q", [picture[index] for picture in part for index in arrays])
            head = _HEAD.pack(out, staged[plan, strides][1], *offsets)
            words = argument(head, pictures.tobytes(), size=_LAUNCH_BYTES)
            device.launch(kernel, stream.handle, letterbox_work_items(plan), len(part) * plan.canvases, words)
            out += len(part) * plan.output_bytes


def _table(plan: LetterboxPlan, strides: Strides) -> bytes:
    if (table := _tables.get((plan, strides))) is None:
        table = letterbox_table(plan, plan.find_channels(strides))
        _tables.remember((plan, strides), table, len(table) + len(plan.windows))
    return table
