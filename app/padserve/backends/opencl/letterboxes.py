"""Launches the letterbox kernel."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyopencl as cl

from padserve.backends.gpu.tables import NARROW_PICTURE_BYTES, letterbox_table
from padserve.backends.opencl.faults import check_fits
from padserve.backends.opencl.programs import Programs
from padserve.core.memory import Memory, as_bytes
from padserve.core.resampling import LetterboxPlan


class Pictures(NamedTuple):
    """Of one size, in one buffer."""

    buffer: Any
    offset: int
    length: int
    strides: tuple[int, ...]
    """The first is from one picture to the next."""


def letterbox_on_host(programs: Programs, plan: LetterboxPlan, source: Memory, out: Memory) -> None:
    context, pixels, result = programs.context, as_bytes(source), as_bytes(out)
    check_fits(programs.device, max(pixels.size, result.size))
    there = cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=pixels)
    canvas, queue = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, result.size), cl.CommandQueue(context)
    picture = Pictures(there, 0, 1, (0, plan.source[1] * plan.channels, plan.channels, 1))
    enqueue_letterbox(programs, queue, plan, picture, canvas, 0, None)
    cl.enqueue_copy(queue, result, canvas)


def enqueue_letterbox(
    programs: Programs,
    queue: cl.CommandQueue,
    plan: LetterboxPlan,
    source: Pictures,
    out: Any,
    out_offset: int,
    wait_for: Sequence[cl.Event] | None,
) -> cl.Event:
    count, step = source.length, source.strides[0]
    end = max(out_offset + count * plan.output_bytes, source.offset + count * max(step, 0))
    bits = 32 if end < NARROW_PICTURE_BYTES else 64
    step %= 1 << bits  # A negative step wraps around, as the kernel's sum then does.
    offsets = struct.pack("<4Q" if bits == 64 else "<4I", source.offset, step, out_offset, 0)
    buffers = (source.buffer, out, _table(programs.context, plan, source.strides[1:]))
    return programs.letterbox(bits).launch(queue, buffers, offsets, plan.canvas[0] * plan.canvas[1], count, wait_for)


@lru_cache(64)
def _table(context: cl.Context, plan: LetterboxPlan, strides: tuple[int, ...]) -> cl.Buffer:
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    return cl.Buffer(context, flags, hostbuf=letterbox_table(plan, strides))
