"""Runs one plan, or a range of it, between device buffers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from padserve.backends.opencl.geometry import VECTOR, Geometry, geometry_of
from padserve.backends.opencl.programs import Program, Programs
from padserve.core.plan import Plan

_REPEATS = 8
"""Vectors that a work item writes, where the pattern repeats."""
_LEAST_WORK_ITEMS = 1 << 12
"""For each compute unit. Below this, more repeats would leave the device idle."""
_LINE = 128
_LOOSE_BYTES = 2 * VECTOR
"""Work items for the bytes before the first aligned vector and after the last."""


class Region(NamedTuple):
    """Some bytes of a tensor, on the device."""

    buffer: cl.Buffer | None
    """None if there are no bytes."""
    span: range
    """Which bytes of the tensor."""
    offset: int = 0
    """Where in the buffer they start."""
    address: int = 0
    """Of the buffer, if it is host memory. The driver aligns its own."""


class Launcher:
    """A plan whose output is not empty, ready on one device."""

    def __init__(self, programs: Programs, plan: Plan, specialise: bool = False) -> None:
        self.geometry = geometry_of(plan)
        self._programs = programs
        self._bits = programs.offset_bits(self.geometry)
        self._table = upload_table(programs.context, [self.geometry.fields(self._bits)], self._bits, plan.fill)
        self._specialised = programs.specialise(self.geometry) if specialise else None
        self._least_step = programs.device.max_compute_units * _LEAST_WORK_ITEMS * VECTOR

    def enqueue(
        self, queue: cl.CommandQueue, source: Region, out: Region, wait_for: Sequence[cl.Event] | None = None
    ) -> cl.Event:
        out_step, source_step = _steps(self.geometry, out.span, self._least_step)
        job = (
            *(source.offset, source.span.start, len(source.span), source_step),
            *(out.offset, out.span.start, len(out.span), out_step),
        )
        buffers = (source.buffer or self._table, out.buffer or self._table, self._table)
        return self._program_for(source, out).enqueue(queue, buffers, job, work_items_for(out_step), 1, wait_for)

    def _program_for(self, source: Region, out: Region) -> Program:
        if self._specialised is None and len(out.span) == self.geometry.output_bytes:
            self._specialised = self._programs.specialised_if_ready(self.geometry)
        program = self._specialised
        if program and not any((r.address + r.offset - r.span.start) % program.unit for r in (source, out)):
            return program
        return self._programs.general(self._bits)


def plans_that_run(plans: Sequence[Plan]) -> Sequence[Plan]:
    """Those after the last one whose output is empty."""
    return plans[max((index for index, plan in enumerate(plans, 1) if not plan.output_bytes), default=0) :]


def work_items_for(out_step: int) -> int:
    return max(-(-out_step // VECTOR), _LOOSE_BYTES)


def upload_table(context: cl.Context, plans: Sequence[Sequence[int]], bits: int, fill: bytes) -> cl.Buffer:
    """The kernel's `plans`: the structs, then the fill, aligned and with enough to spare for a load at any phase."""
    structs = np.array(plans, f"u{bits // 8}").tobytes()
    spare = (fill[: 2 * VECTOR] * 2 * VECTOR)[: 2 * VECTOR]
    table = structs + bytes(-len(structs) % VECTOR) + fill + spare
    return cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=table)


def _steps(geometry: Geometry, out: range, least_step: int) -> tuple[int, int]:
    """How far a work item moves through the output and the source from one of its vectors to the next."""
    outermost = geometry.levels[0]
    rows, stride = outermost.straight, outermost.out_stride
    if rows.start * stride <= out.start and out.stop <= rows.stop * stride:
        wanted = max(-(-len(out) // _REPEATS), least_step)
        # Whole cache lines are best, unless that costs most of the repeats.
        period = math.lcm(stride, _LINE)
        if period > wanted:
            period = math.lcm(stride, VECTOR)
        step = -(-wanted // period) * period
        if step < len(out):
            return step, step // stride * outermost.source_stride
    return len(out), 0
