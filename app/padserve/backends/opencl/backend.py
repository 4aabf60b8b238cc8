"""The backend: host memory in, host memory out."""

from collections.abc import Sequence
from functools import cache, partial

import pyopencl as cl

from padserve.backends.base import Backend, Kernel
from padserve.backends.gpu.geometry import batch_geometry
from padserve.backends.gpu.tables import fill_table, plans_that_run
from padserve.backends.opencl.batches import pad_in_groups
from padserve.backends.opencl.faults import guarded
from padserve.backends.opencl.lanes import Lanes
from padserve.backends.opencl.launch import Launcher
from padserve.backends.opencl.letterboxes import letterbox_on_host
from padserve.backends.opencl.programs import Programs
from padserve.backends.opencl.transfers import MappedTransfer, StagedTransfer, Transfer
from padserve.backends.processors import cpus_on_offer
from padserve.core.memory import Memory, as_bytes
from padserve.core.plan import BatchPlan, Plan
from padserve.core.resampling import LetterboxPlan
from padserve.errors import InvalidRequest

_STAGED_LANES, _STAGED_SLAB_BYTES = 3, 20 << 20
_MAPPED_LANES, _MAPPED_SLAB_BYTES = 1, 4 << 20


class OpenCLBackend(Backend):
    name = "opencl"

    def __init__(
        self, device: cl.Device, staged: bool | None = None, slab_bytes: int | None = None, threads: int | None = None
    ) -> None:
        """`staged` overrides the choice between copying through pinned memory and mapping the caller's.

        `threads` make those copies, by default one for each CPU on offer.
        """
        guarded(self._open, device, staged, slab_bytes, threads or cpus_on_offer())

    def prepare(self, plans: Sequence[Plan], specialise: bool = False) -> Kernel:
        chain = plans_that_run(plans)
        transfer = cache(partial(self._make_transfer, chain, specialise))
        if specialise and chain:
            guarded(transfer)

        sizes = (plans[0].input_bytes, plans[-1].output_bytes)

        def run(source: Memory, out: Memory) -> None:
            source, out = as_bytes(source), as_bytes(out)
            if (source.size, out.size) != sizes:
                raise InvalidRequest(f"the buffers hold {(source.size, out.size)} bytes, but the plan needs {sizes}")
            if chain:
                transfer()(source, out)

        return partial(guarded, run)

    def prepare_letterbox(self, plan: LetterboxPlan) -> Kernel:
        return partial(guarded, letterbox_on_host, self._programs, plan)

    def run_batch(self, batch: BatchPlan, items: Sequence[Memory], out: Memory) -> None:
        try:
            guarded(self._run_batch, batch, items, out)
        finally:
            del items, out  # An error's traceback holds this frame, and would keep the buffers alive.

    def _open(self, device: cl.Device, staged: bool | None, slab_bytes: int | None, threads: int) -> None:
        self.device = device.name.strip()
        self._staged = not _shares_host_memory(device) if staged is None else staged
        self._largest_buffer: int = device.max_mem_alloc_size
        context = cl.Context([device])
        self._programs = Programs(context, device, background=False if self._staged else None)
        count, capacity = (_STAGED_LANES, _STAGED_SLAB_BYTES) if self._staged else (_MAPPED_LANES, _MAPPED_SLAB_BYTES)
        self._lanes = Lanes(context, count, min(slab_bytes or capacity, self._largest_buffer), threads)

    def _make_transfer(self, plans: Sequence[Plan], specialise: bool) -> Transfer:
        if self._staged:
            # The kernel takes a small part of the time of its transfers, so a build for the shape would gain nothing.
            return StagedTransfer([Launcher(self._programs, plan) for plan in plans], self._lanes)
        chain = [Launcher(self._programs, plan, specialise) for plan in plans]
        return MappedTransfer(chain, self._lanes, self._largest_buffer)

    def _run_batch(self, batch: BatchPlan, items: Sequence[Memory], out: Memory) -> None:
        if not as_bytes(out).size:
            return
        geometry = batch_geometry(batch)
        if geometry.largest_offset > self._lanes.capacity:
            super().run_batch(batch, items, out)
        else:
            pad_in_groups(self._programs, self._lanes, geometry, fill_table(batch), items, as_bytes(out))


def _shares_host_memory(device: cl.Device) -> bool:
    try:
        return bool(device.host_unified_memory)
    except cl.Error:  # OpenCL 2.0 made the query optional.
        return bool(device.type & cl.device_type.CPU)
