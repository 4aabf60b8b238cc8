"""Letterboxes between addresses on a device."""

import struct
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from padserve.backends.cuda.driver import Device
from padserve.backends.cuda.streams import Stream, argument, build, device_at, stage
from padserve.backends.gpu.letterboxes import ROWS, DeviceLetterbox, Pass, for_device
from padserve.core.cache import BoundedCache
from padserve.core.frames import Strides
from padserve.core.resampling import LetterboxPlan

_MOST_PICTURES = 128
_HEAD = struct.Struct("=5Q4q")
_LAUNCH_BYTES = _HEAD.size + 3 * 8 * _MOST_PICTURES
_prepared: BoundedCache[tuple[LetterboxPlan, Strides], DeviceLetterbox] = BoundedCache(64)


class Pictures(NamedTuple):
    """Pictures that differ only in where they lie, and so share a launch."""

    plan: LetterboxPlan
    strides: Strides
    addresses: Sequence[Sequence[int]]
    """For each picture, those of its arrays."""


def letterbox(stream: Stream, groups: Sequence[Pictures], out: int) -> None:
    """Enqueues the work. The canvases follow one another from `out` on."""
    prepared = {kind: _prepare(*kind) for kind in {group[:2] for group in groups}}
    staged = {kind: stage(stream, each.table) for kind, each in prepared.items()}
    for group in groups:
        _launch(stream, group, prepared[group[:2]], staged[group[:2]][1], out)
        out += len(group.addresses) * group.plan.output_bytes


def _launch(stream: Stream, group: Pictures, prepared: DeviceLetterbox, table: int, out: int) -> None:
    plan, _, addresses = group
    device, canvases = device_at(stream.device), len(addresses) * plan.canvases
    has_regions = plan.canvases > 1
    at_once = prepared.canvases_at_once(canvases if has_regions else min(canvases, _MOST_PICTURES))
    narrowed_bytes = 4 * prepared.narrowed_pixels * at_once
    _owner, narrowed = stream.allocate(stream.device, narrowed_bytes) if narrowed_bytes else (None, 0)
    offsets = [channel.offset for channel in prepared.channels]
    arrays = [channel.array for channel in prepared.channels[:3]]
    for first in range(0, canvases, at_once):
        part = addresses if has_regions else addresses[first : first + at_once]
        pictures = array("Q", [picture[index] for picture in part for index in arrays])
        head = _HEAD.pack(out, table, narrowed, first, prepared.narrowed_pixels, *offsets)
        words = argument(head, pictures.tobytes(), size=_LAUNCH_BYTES)
        for each in prepared.passes:
            device.launch(_build(device, each), stream.handle, each.work_items, min(at_once, canvases - first), words)


def _build(device: Device, step: Pass) -> Any:
    files = "cuda/opencl.cuh", "opencl/canvas.cl", step.file, "cuda/letterbox.cu"
    fixed = {"WIDE": 1, "ROWS": ROWS, "PICTURES": _MOST_PICTURES}
    return build(device, *files, KERNEL=step.kernel, PIXEL_BYTES=step.pixel_bytes, **fixed, **step.style)


def _prepare(plan: LetterboxPlan, strides: Strides) -> DeviceLetterbox:
    if (prepared := _prepared.get((plan, strides))) is None:
        prepared = for_device(plan, strides)
        _prepared.remember((plan, strides), prepared, len(prepared.table) + len(plan.windows))
    return prepared
