"""Letterboxes between addresses on a device."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from padserve.backends.cuda.streams import Stream, argument, build, device_at, stage
from padserve.backends.gpu.tables import letterbox_table
from padserve.core.resampling import LetterboxPlan

_FILES = ("cuda/opencl.cuh", "opencl/letterbox.cl", "cuda/letterbox.cu")
_MOST_PICTURES = 256
_table = lru_cache(64)(letterbox_table)


class Pictures(NamedTuple):
    """Pictures that differ only in where they lie, and so share a launch."""

    plan: LetterboxPlan
    strides: tuple[int, ...]
    addresses: Sequence[int]


def letterbox(stream: Stream, groups: Sequence[Pictures], out: int) -> None:
    """Enqueues the work. The canvases follow one another from `out` on."""
    device = device_at(stream.device)
    kernel = build(device, *_FILES, WIDE=1, PICTURES=_MOST_PICTURES)
    staged = {kind: stage(stream, _table(*kind)) for kind in {group[:2] for group in groups}}
    for plan, strides, addresses in groups:
        for first in range(0, len(addresses), _MOST_PICTURES):
            part = addresses[first : first + _MOST_PICTURES]
            fields = array("Q", [out, staged[plan, strides][1], *part])
            words = argument(fields.tobytes(), size=fields.itemsize * (2 + _MOST_PICTURES))
            device.launch(kernel, stream.handle, plan.canvas[0] * plan.canvas[1], len(part), words)
            out += len(part) * plan.output_bytes
