"""Launches a letterbox's kernels."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from padserve.backends.gpu.letterboxes import NARROW_PICTURE_BYTES, DeviceLetterbox, for_device
from padserve.backends.opencl.faults import check_fits
from padserve.backends.opencl.programs import Programs
from padserve.core.cache import BoundedCache
from padserve.core.frames import Strides
from padserve.core.memory import Memory, as_bytes
from padserve.core.resampling import LetterboxPlan, Source

_prepared: BoundedCache[tuple[cl.Context, LetterboxPlan, Strides], tuple[DeviceLetterbox, cl.Buffer]] = BoundedCache(64)


class Pictures(NamedTuple):
    """One picture, with a buffer, an offset and strides for each of its arrays; or a stack of them, in one array."""

    buffers: Sequence[Any]
    offsets: Sequence[int]
    strides: Strides
    length: int = 1
    step: int = 0
    """From one picture to the next."""


def letterbox_on_host(programs: Programs, plan: LetterboxPlan, source: Source, out: Memory) -> None:
    context, result = programs.context, as_bytes(out)
    if not result.size:
        return
    check_fits(programs.device, max(plan.input_bytes, result.size))
    arrays = [np.ascontiguousarray(array) for array in plan.arrays_of(source)]
    there = [cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in arrays]
    canvases, queue = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, result.size), cl.CommandQueue(context)
    picture = Pictures(there, [0] * len(there), tuple([array.strides for array in arrays]))
    enqueue_letterbox(programs, queue, plan, picture, canvases, 0, None)
    cl.enqueue_copy(queue, result, canvases)


def enqueue_letterbox(
    programs: Programs,
    queue: cl.CommandQueue,
    plan: LetterboxPlan,
    source: Pictures,
    out: Any,
    out_offset: int,
    wait_for: Sequence[cl.Event] | None,
) -> cl.Event:
    letterbox, table = _prepare(programs.context, plan, source.strides)
    starts = [source.offsets[channel.array] + channel.offset for channel in letterbox.channels]
    end = max(out_offset + source.length * plan.output_bytes, max(starts) + source.length * max(source.step, 0))
    bits = 32 if end < NARROW_PICTURE_BYTES else 64
    step = source.step % (1 << bits)  # A negative step wraps around, as the kernel's sum then does.
    canvases, narrowed = source.length * plan.canvases, None
    at_once = letterbox.canvases_at_once(canvases)
    if narrowed_bytes := 4 * letterbox.narrowed_pixels * at_once:
        check_fits(programs.device, narrowed_bytes)
        narrowed = cl.Buffer(programs.context, cl.mem_flags.READ_WRITE, narrowed_bytes)
    buffers = (*[source.buffers[channel.array] for channel in letterbox.channels[:3]], out, table, narrowed)
    for first in range(0, canvases, at_once):
        fields = *starts, step, out_offset, first, letterbox.narrowed_pixels
        offsets, count = struct.pack("<8Q" if bits == 64 else "<8I", *fields), min(at_once, canvases - first)
        for each in letterbox.passes:
            event = programs.letterbox(bits, each).launch(queue, buffers, offsets, each.work_items, count, wait_for)
            wait_for = [event]
    return event


def _prepare(context: cl.Context, plan: LetterboxPlan, strides: Strides) -> tuple[DeviceLetterbox, cl.Buffer]:
    if (prepared := _prepared.get((context, plan, strides))) is None:
        letterbox = for_device(plan, strides)
        table = cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=letterbox.table)
        prepared = letterbox._replace(table=b""), table
        _prepared.remember((context, plan, strides), prepared, len(letterbox.table) + len(plan.windows))
    return prepared
