"""Letterboxes on a device: of pixels on the host, and of arrays that are there already."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from padserve.backends.gpu.tables import NARROW_PICTURE_BYTES, letterbox_table
from padserve.backends.opencl.arrays import check_fits, programs_for, queue_for
from padserve.backends.opencl.faults import guarded
from padserve.backends.opencl.programs import Programs
from padserve.core.descriptor import Descriptor
from padserve.core.memory import Memory, as_bytes
from padserve.core.resampling import LetterboxPlan
from padserve.errors import InvalidRequest


def letterbox_on_host(programs: Programs, plan: LetterboxPlan, source: Memory, out: Memory) -> None:
    context, pixels, result = programs.context, as_bytes(source), as_bytes(out)
    check_fits(programs.device, max(pixels.size, result.size))
    table = _table(context, plan, (plan.source[1] * plan.channels, plan.channels, 1))
    there = cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=pixels)
    canvas, queue = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, result.size), cl.CommandQueue(context)
    programs.letterbox(32).launch(queue, (there, canvas, table), _offsets(32, 0, 0, 0), _pixels(plan))
    cl.enqueue_copy(queue, result, canvas)


def letterbox_on_device(
    plans: Sequence[LetterboxPlan], pictures: Sequence[DeviceArray], output: Descriptor, out: DeviceArray | None
) -> DeviceArray:
    """Enqueues the work, and returns the output. A picture of rank 4 is many of one size, which take one launch."""
    return guarded(_enqueue, plans, pictures, output, out)


def _enqueue(
    plans: Sequence[LetterboxPlan], pictures: Sequence[DeviceArray], output: Descriptor, out: DeviceArray | None
) -> DeviceArray:
    queue = queue_for(pictures[0], out, may_be_strided=True)
    context = queue.context
    for picture in pictures[1:]:
        if picture.context != context:
            raise InvalidRequest("the pictures belong to different OpenCL contexts", "picture")
        if out is not None:
            queue_for(picture, out, may_be_strided=True)
    if out is None:
        check_fits(queue.device, output.nbytes)
        out = DeviceArray(queue, output.shape, output.element.numpy, allocator=pictures[0].allocator)
    programs, out_offset = programs_for(context, queue.device), out.offset
    events = list(out.events)
    for plan, picture in zip(plans, pictures, strict=True):
        count, step, *strides = (picture.shape[0], *picture.strides) if picture.ndim == 4 else (1, 0, *picture.strides)
        end = out_offset + count * plan.output_bytes
        bits = 32 if max(end, picture.offset + count * max(step, 0)) < NARROW_PICTURE_BYTES else 64
        buffers: Any = (picture.base_data, out.base_data, _table(context, plan, tuple(strides)))
        arguments = _offsets(bits, picture.offset, step, out_offset)
        events = [
            programs.letterbox(bits).launch(queue, buffers, arguments, _pixels(plan), count, events + picture.events)
        ]
        out_offset = end
    out.add_event(events[0])
    return out


def _pixels(plan: LetterboxPlan) -> int:
    return plan.canvas[0] * plan.canvas[1]


def _offsets(bits: int, *offsets: int) -> bytes:
    """A negative step wraps around, as the kernel's sum then does."""
    return struct.pack("<4Q" if bits == 64 else "<4I", *(offset % (1 << bits) for offset in offsets), 0)


@lru_cache(64)
def _table(context: cl.Context, plan: LetterboxPlan, strides: tuple[int, ...]) -> cl.Buffer:
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    return cl.Buffer(context, flags, hostbuf=letterbox_table(plan, strides))
