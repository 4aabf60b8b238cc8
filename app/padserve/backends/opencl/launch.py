"""Runs one plan, or a range of it, between device buffers."""

from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from padserve.backends.gpu.geometry import VECTOR, geometry_of
from padserve.backends.gpu.grids import Extent, grids_for, least_step
from padserve.backends.gpu.tables import fill_table
from padserve.backends.opencl.programs import Program, Programs
from padserve.core.dtypes import Array
from padserve.core.plan import Plan


class Region(NamedTuple):
    """Some bytes of a tensor, on the device."""

    buffer: cl.Buffer | None
    """None if there are no bytes."""
    extent: Extent
    address: int = 0
    """The buffer's address, if it is host memory. The driver aligns its own buffers."""

    def is_aligned(self, unit: int) -> bool:
        return (self.address + self.extent.offset - self.extent.span.start) % unit == 0


class Launcher:
    """One plan, ready to run on one device. Its output must not be empty."""

    def __init__(self, programs: Programs, plan: Plan, specialise: bool = False) -> None:
        self.geometry = geometry_of(plan)
        self._programs = programs
        self._bits = programs.offset_bits(self.geometry)
        self._table = upload_table(programs.context, self.geometry.plans(self._bits), fill_table(plan))
        self._specialised = programs.specialise(self.geometry) if specialise else None
        self._least_step = least_step(programs.device.max_compute_units)

    def enqueue(
        self, queue: cl.CommandQueue, source: Region, out: Region, wait_for: Sequence[cl.Event] | None = None
    ) -> cl.Event:
        program = self._program_for(source, out)
        buffers = (source.buffer or self._table, out.buffer or self._table, self._table)
        for grid in grids_for(self.geometry, self._bits, source.extent, out.extent, program.repeats, self._least_step):
            event = program.launch(queue, buffers, *grid, 1, wait_for)
            wait_for = [event]
        return event

    def _program_for(self, source: Region, out: Region) -> Program:
        program = self._specialised or self._programs.specialised_if_ready(self.geometry)
        if program and source.is_aligned(program.unit) and out.is_aligned(program.unit):
            return program
        return self._programs.general(self._bits)


def upload_table(context: cl.Context, plans: Array, fill: bytes) -> cl.Buffer:
    """The kernel's `plans`: the structs, then the `fill_table`, aligned."""
    structs = plans.tobytes()
    table = structs + bytes(-len(structs) % VECTOR) + fill
    return cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=table)
