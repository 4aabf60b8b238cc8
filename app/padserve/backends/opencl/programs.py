"""Builds for one device: the general pad, pads for single shapes, and the letterbox."""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pyopencl as cl

from padserve.backends.gpu.geometry import NARROW_LIMIT, Geometry
from padserve.backends.gpu.grids import Extent, make_grid, repeats_for
from padserve.backends.gpu.letterboxes import ROWS, Pass
from padserve.backends.gpu.tables import kernel_source
from padserve.backends.opencl.faults import shorten
from padserve.errors import BackendFailed, TooLarge

_GROUP_SIZE = 128
_KEPT_BUILDS = 64
_COUNTED_SHAPES = 256
_CALLS_BEFORE_BUILD = 8

# NVIDIA's driver remarks on every kernel, even under -w. With PYOPENCL_COMPILER_OUTPUT set, remarks still show.
warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)


class Build:
    """One built kernel, which any thread may launch. It takes some buffers and then one argument by value."""

    def __init__(self, context: cl.Context, device: cl.Device, name: str, source: str) -> None:
        # There is a kernel object for each mix of buffers and shared virtual memory among the arguments. Once one has
        # been the latter, NVIDIA's driver refuses a launch with a buffer in its place.
        self._make_kernel = partial(cl.Kernel, _build(context, device, source), name)
        self._kernels: dict[tuple[type, ...], cl.Kernel] = {}
        self._lock = threading.Lock()
        limit = self._make_kernel().get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        self._group_size = min(_GROUP_SIZE, limit, device.max_work_item_sizes[0])

    def launch(
        self,
        queue: cl.CommandQueue,
        buffers: Sequence[cl.Buffer | None],
        argument: bytes,
        work_items: int,
        count: int = 1,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> cl.Event:
        kinds, group = tuple(map(type, buffers)), self._group_size
        shape = (-(-work_items // group) * group, count)
        with self._lock:  # The arguments belong to the kernel object until it is enqueued.
            kernel = self._kernels.get(kinds) or self._kernels.setdefault(kinds, self._make_kernel())
            for index, buffer in enumerate(buffers):
                kernel.set_arg(index, buffer)
            kernel.set_arg(len(buffers), argument)
            return cl.enqueue_nd_range_kernel(queue, kernel, shape, (group, 1), None, wait_for)


class Program(Build):
    """The pad kernel: for any plan, or for one geometry."""

    def __init__(self, context: cl.Context, device: cl.Device, bits: int, geometry: Geometry | None = None) -> None:
        self.unit = geometry.unit if geometry else 1
        self.repeats = repeats_for(self.unit) if geometry else 16
        definitions = {"WIDE": str(int(bits == 64)), "UNIT": str(self.unit)}
        if geometry:
            suffix = "UL" if bits == 64 else "U"
            definitions["PLAN"] = ",".join(f"{field}{suffix}" for field in geometry.plans(bits)[0].tolist())
            definitions["RANK"] = str(geometry.rank)
        source = kernel_source(["opencl/locate.cl", "opencl/pad.cl"], **definitions)
        super().__init__(context, device, "pad", source)
        self._warm_up(cl.CommandQueue(context, device), bits)

    def _warm_up(self, queue: cl.CommandQueue, bits: int) -> None:
        """Some drivers finish compiling at the first launch. PoCL would do so again for a grid past 65,535 items."""
        source, out, table = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 1024) for _ in range(3))
        nothing = make_grid(bits, Extent(range(0)), Extent(range(0)))
        work_items = 1 << 16 if _is_cpu(queue.device) else 1
        self.launch(queue, (source, out, table), nothing.argument, work_items).wait()


class Programs:
    """The builds for one device of one context."""

    def __init__(self, context: cl.Context, device: cl.Device, background: bool | None = None) -> None:
        self.context, self.device = context, device
        # On a CPU, a build would take the cores that the calls need.
        self._background = not device.type & cl.device_type.CPU if background is None else background
        self._general: dict[int, Program] = {}
        self._letterboxes: dict[tuple[object, ...], Build] = {}
        self._general_lock = threading.Lock()
        self._lock = threading.Lock()
        self._specialised: OrderedDict[bytes, Program] = OrderedDict()
        self._calls: OrderedDict[bytes, int] = OrderedDict()
        self._latest_build: Future[Program] | None = None
        self._builder = ThreadPoolExecutor(1, "padserve-opencl-build")

    def offset_bits(self, geometry: Geometry, buffer_bytes: int = 0) -> int:
        largest_offset = max(geometry.largest_offset, buffer_bytes)
        if largest_offset < NARROW_LIMIT:
            return 32
        if self.device.profile != "FULL_PROFILE" and "cles_khr_int64" not in self.device.extensions:
            raise TooLarge(
                f"this pad needs offsets up to {largest_offset}, but {self.device.name.strip()} has no "
                f"64-bit integers and stops at {NARROW_LIMIT}"
            )
        return 64

    def general(self, bits: int) -> Program:
        if bits not in self._general:
            with self._general_lock:
                if bits not in self._general:
                    self._general[bits] = Program(self.context, self.device, bits)
        return self._general[bits]

    def letterbox(self, bits: int, step: Pass) -> Build:
        """The build for a pass of a letterbox. On a CPU, where a build takes seconds, one serves every style."""
        style = {} if self.device.type & cl.device_type.CPU else step.style
        pixel_bytes = 0 if _is_cpu(self.device) else step.pixel_bytes
        if (key := (step.kernel, bits, pixel_bytes, *style.values())) not in self._letterboxes:
            files = ["opencl/canvas.cl", step.file]
            source = kernel_source(files, WIDE=int(bits == 64), ROWS=ROWS, PIXEL_BYTES=pixel_bytes, **style)
            self._letterboxes[key] = Build(self.context, self.device, step.kernel, source)
        return self._letterboxes[key]

    def specialise(self, geometry: Geometry) -> Program:
        """The build for this very geometry. If there is none yet, this makes it and waits."""
        program = self._specialised.get(geometry.key)
        if program is None:
            program = Program(self.context, self.device, self.offset_bits(geometry), geometry)
            with self._lock:
                self._specialised[geometry.key] = program
                self._calls.pop(geometry.key, None)
                if len(self._specialised) > _KEPT_BUILDS:
                    self._specialised.popitem(last=False)
        return program

    def specialised_if_ready(self, geometry: Geometry) -> Program | None:
        """Never waits. A shape that is asked for again and again gets built in the background."""
        with self._lock:
            if geometry.key in self._specialised:
                self._specialised.move_to_end(geometry.key)
                return self._specialised[geometry.key]
            # One build at a time, because the interpreter waits for it at exit. If it fails, nothing changes.
            if self._background and (self._latest_build is None or self._latest_build.done()):
                self._calls[geometry.key] = calls = self._calls.pop(geometry.key, 0) + 1
                if len(self._calls) > _COUNTED_SHAPES:
                    self._calls.popitem(last=False)
                if calls == _CALLS_BEFORE_BUILD:
                    with suppress(RuntimeError):  # The interpreter is exiting.
                        self._latest_build = self._builder.submit(self.specialise, geometry)
        return None


def _build(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    """Compiles with no cache under the home folder, and no remarks, which pyopencl would turn into warnings."""
    try:
        return cl.Program(context, source).build(["-w"], [device], cache_dir=False)  # type: ignore[arg-type, no-any-return]
    except cl.Error as error:
        raise BackendFailed(f"the kernel does not compile: {shorten(str(error))}") from error


def _is_cpu(device: cl.Device) -> bool:
    """Simulators claim to be every type at once."""
    return bool(device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU)
