"""Letterboxes between addresses on a device."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from padserve.backends.cuda.streams import MOST_ITEMS, Stream, argument, build, device_at, stage
from padserve.backends.gpu.tables import letterbox_table
from padserve.core.resampling import LetterboxPlan

_FILES = ("cuda/opencl.cuh", "opencl/letterbox.cl", "cuda/letterbox.cu")
_table = lru_cache(64)(letterbox_table)


class Pictures(NamedTuple):
    """So many pictures of one size, which take one launch."""

    plan: LetterboxPlan
    address: int
    number: int
    step: int
    strides: tuple[int, ...]


def letterbox(stream: Stream, stacks: Sequence[Pictures], out: int) -> None:
    """Enqueues the work. The canvases follow one another from `out` on."""
    device = device_at(stream.device)
    kernel = build(device, *_FILES, WIDE=1)
    kinds = {(stack.plan, stack.strides) for stack in stacks}
    staged = {kind: stage(stream, _table(*kind)) for kind in kinds}
    for plan, address, number, step, strides in stacks:
        for first in range(0, number, MOST_ITEMS):
            count = min(number - first, MOST_ITEMS)
            words = argument(array("Q", [address + first * step, out, staged[plan, strides][1], step]).tobytes())
            device.launch(kernel, stream.handle, plan.canvas[0] * plan.canvas[1], count, words)
            out += count * plan.output_bytes
