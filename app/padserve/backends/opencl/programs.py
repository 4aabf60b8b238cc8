"""Builds of the kernel for one device: a general one, and some for single shapes."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.resources import files

import numpy as np
import pyopencl as cl

from padserve.backends.opencl.geometry import Geometry
from padserve.errors import TooLarge

_GROUP_SIZE = 256
_KEPT_BUILDS = 64
_QUEUED_BUILDS = 4
_COUNTED_SHAPES = 256
_CALLS_BEFORE_BUILD = 8
_NARROW_LIMIT = (1 << 32) - (1 << 16)
"""Leaves room for the last work-group, which reaches past the end."""


class Program:
    """One built kernel, which any thread may launch."""

    def __init__(self, context: cl.Context, device: cl.Device, bits: int, geometry: Geometry | None = None) -> None:
        self.unit = geometry.unit if geometry else 1
        self._job_type = np.dtype(f"u{bits // 8}")
        definitions = {"WIDE": str(int(bits == 64)), "UNIT": str(self.unit)}
        if geometry:
            suffix = "UL" if bits == 64 else "U"
            definitions["PLAN"] = ",".join(f"{field}{suffix}" for field in geometry.fields(bits))
            definitions["RANK"] = str(len(geometry.levels))
        source = "".join(f"#define {name} {value}\n" for name, value in definitions.items()) + _source()
        program = cl.Program(context, source).build(["-w"], [device])
        self._kernel = cl.Kernel(program, "pad")
        self._lock = threading.Lock()
        limit = self._kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        self._group_size = min(_GROUP_SIZE, limit, device.max_work_item_sizes[0])
        self._warm_up(cl.CommandQueue(context, device))

    def enqueue(
        self,
        queue: cl.CommandQueue,
        buffers: Sequence[cl.Buffer],
        job: Sequence[int],
        work_items: int,
        plans: int = 1,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> cl.Event:
        group = self._group_size
        grid = (-(-work_items // group) * group, plans)
        arguments: list[cl.Buffer | bytes] = [*buffers, np.array(job, self._job_type).tobytes()]
        with self._lock:  # The arguments belong to the kernel object until it is enqueued.
            for index, argument in enumerate(arguments):
                self._kernel.set_arg(index, argument)
            return cl.enqueue_nd_range_kernel(queue, self._kernel, grid, (group, 1), None, wait_for)

    def _warm_up(self, queue: cl.CommandQueue) -> None:
        """Some drivers finish compiling at the first launch. PoCL would do so again for a grid past 65,535 items."""
        buffers = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 1024) for _ in range(3)]
        self.enqueue(queue, buffers, [0] * 8, 1 << 16 if _is_cpu(queue.device) else 1).wait()


class Programs:
    """The builds for one device of one context."""

    def __init__(self, context: cl.Context, device: cl.Device, background: bool | None = None) -> None:
        self.context, self.device = context, device
        self.is_cpu = _is_cpu(device)
        # On a CPU, PoCL holds up every launch while it compiles.
        self._background = not self.is_cpu if background is None else background
        self._general: dict[int, Program] = {}
        self._general_lock = threading.Lock()
        self._lock = threading.Lock()
        self._specialised: OrderedDict[Geometry, Program] = OrderedDict()
        self._calls: OrderedDict[Geometry, int] = OrderedDict()
        self._queued = 0
        self._builder = ThreadPoolExecutor(1, "padserve-opencl-build")

    def offset_bits(self, geometry: Geometry) -> int:
        if geometry.largest_offset < _NARROW_LIMIT:
            return 32
        if self.device.profile != "FULL_PROFILE" and "cles_khr_int64" not in self.device.extensions:
            raise TooLarge(
                f"this pad needs offsets up to {geometry.largest_offset}, but {self.device.name.strip()} has no "
                f"64-bit integers and stops at {_NARROW_LIMIT}"
            )
        return 64

    def general(self, bits: int) -> Program:
        if bits not in self._general:
            with self._general_lock:
                if bits not in self._general:
                    self._general[bits] = Program(self.context, self.device, bits)
        return self._general[bits]

    def specialise(self, geometry: Geometry) -> Program:
        """Waits for the build, if there is none yet."""
        program = self._specialised.get(geometry)
        if program is None:
            program = Program(self.context, self.device, self.offset_bits(geometry), geometry)
            with self._lock:
                self._specialised[geometry] = program
                self._calls.pop(geometry, None)
                if len(self._specialised) > _KEPT_BUILDS:
                    self._specialised.popitem(last=False)
        return program

    def specialised_if_ready(self, geometry: Geometry) -> Program | None:
        """Never waits. A shape that is asked for again and again gets built in the background."""
        with self._lock:
            if geometry in self._specialised:
                self._specialised.move_to_end(geometry)
                return self._specialised[geometry]
            if self._background and self._queued < _QUEUED_BUILDS:
                self._calls[geometry] = calls = self._calls.pop(geometry, 0) + 1
                if len(self._calls) > _COUNTED_SHAPES:
                    self._calls.popitem(last=False)
                if calls == _CALLS_BEFORE_BUILD:
                    with suppress(RuntimeError):  # Closed, or the interpreter is exiting.
                        self._builder.submit(self._build_queued, geometry)
                        self._queued += 1
        return None

    def close(self) -> None:
        self._builder.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._specialised.clear()

    def _build_queued(self, geometry: Geometry) -> None:
        try:
            # The interpreter waits for this thread at exit. If a build fails, the general kernel goes on serving.
            if threading.main_thread().is_alive():
                self.specialise(geometry)
        finally:
            with self._lock:
                self._queued -= 1


def _is_cpu(device: cl.Device) -> bool:
    """Simulators claim to be every type at once."""
    return bool(device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU)


@cache
def _source() -> str:
    folder = files("padserve") / "opencl_kernels"
    return "".join((folder / name).read_text("utf-8") for name in ("locate.cl", "pad.cl"))
