"""Launches the letterbox kernel."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from padserve.backends.gpu.tables import NARROW_PICTURE_BYTES, letterbox_style, letterbox_table, letterbox_work_items
from padserve.backends.opencl.faults import check_fits
from padserve.backends.opencl.programs import Programs
from padserve.core.cache import BoundedCache
from padserve.core.frames import Strides
from padserve.core.memory import Memory, as_bytes
from padserve.core.resampling import LetterboxPlan, Source

_tables: BoundedCache[tuple[cl.Context, LetterboxPlan, Strides], cl.Buffer] = BoundedCache(64)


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
    channels = plan.find_channels(source.strides)
    channels += channels[-1:] * (4 - len(channels))
    starts = [source.offsets[channel.array] + channel.offset for channel in channels]
    end = max(out_offset + source.length * plan.output_bytes, max(starts) + source.length * max(source.step, 0))
    bits = 32 if end < NARROW_PICTURE_BYTES else 64
    step = source.step % (1 << bits)  # A negative step wraps around, as the kernel's sum then does.
    offsets = struct.pack("<8Q" if bits == 64 else "<8I", *starts, step, out_offset, 0, 0)
    sources = [source.buffers[channel.array] for channel in channels[:3]]
    buffers = (*sources, out, _table(programs.context, plan, source.strides))
    work_items, canvases = letterbox_work_items(plan), source.length * plan.canvases
    return programs.letterbox(bits, letterbox_style(plan)).launch(
        queue, buffers, offsets, work_items, canvases, wait_for
    )


def _table(context: cl.Context, plan: LetterboxPlan, strides: Strides) -> cl.Buffer:
    if (buffer := _tables.get((context, plan, strides))) is None:
        table = letterbox_table(plan, plan.find_channels(strides))
        buffer = cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=table)
        _tables.remember((context, plan, strides), buffer, len(table) + len(plan.windows))
    return buffer
