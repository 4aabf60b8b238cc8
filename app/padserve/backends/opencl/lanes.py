"""A lane is a queue with buffers of its own. Slabs take a few lanes in turn, so that the host copies one slab while
the device sends, pads and returns the others."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import cycle
from typing import TypeVar

import numpy as np
import pyopencl as cl

from padserve.backends.cpu import CpuBackend
from padserve.backends.progress import step
from padserve.core.dtypes import Array
from padserve.core.plan import Axis, Plan

Task = TypeVar("Task")


class Lane:
    """Its buffers hold `capacity` bytes each, and are made on first use."""

    def __init__(self, context: cl.Context, capacity: int, cpu: CpuBackend) -> None:
        self.queue = cl.CommandQueue(context)
        self._context, self._capacity, self._cpu = context, capacity, cpu
        self._scratch: dict[int, cl.Buffer] = {}
        self._pinned: Array | None = None
        self._upload: cl.Event | None = None  # Kept, because pyopencl waits for a transfer whose event is dropped.
        self._download: tuple[cl.Event, Array] | None = None

    def scratch(self, stage: int) -> cl.Buffer:
        """Device memory. Neighbouring stages of a chain get different buffers."""
        if stage % 2 not in self._scratch:
            self._scratch[stage % 2] = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, self._capacity)
        return self._scratch[stage % 2]

    def pinned(self) -> Array:
        """Host memory that the device's copy engines reach directly."""
        if self._pinned is None:
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, self._capacity)
            self._pinned = self.map(buffer, cl.map_flags.READ | cl.map_flags.WRITE)
        return self._pinned

    def map(self, buffer: cl.Buffer, access: int) -> Array:
        """Waits for the queue. The array's `base` is the mapping."""
        map_buffer: Callable[..., tuple[Array, cl.Event]] = cl.enqueue_map_buffer  # type: ignore[assignment]
        return map_buffer(self.queue, buffer, access, 0, (buffer.size,), np.uint8)[0]

    def pin(self, source: Array) -> None:
        self._copy(source, self.pinned()[: source.size])

    def start_upload(self, size: int) -> None:
        """Starts to copy the first `size` pinned bytes to the device's buffer for stage 0."""
        if size:
            self._upload = cl.enqueue_copy(self.queue, self.scratch(0), self.pinned()[:size], is_blocking=False)

    def start_download(self, stage: int, out: Array) -> None:
        event = cl.enqueue_copy(self.queue, self.pinned()[: out.size], self.scratch(stage), is_blocking=False)
        self._download = event, out
        self.queue.flush()

    def finish_download(self) -> None:
        if self._download:
            (event, out), self._download = self._download, None
            event.wait()
            self._copy(self.pinned()[: out.size], out)

    def abandon(self) -> None:
        """After a failure: leaves the caller's memory alone from now on."""
        with suppress(cl.Error):
            self.queue.finish()
        self._download = None

    def _copy(self, source: Array, out: Array) -> None:
        """With the CPU kernels' threads: one thread copies at a fraction of the speed of the link."""
        if size := source.size:
            self._cpu.prepare([Plan(1, "constant", bytes(1), (Axis(size, 0, size, 0, size),))])(source, out)


class Lanes:
    """Callers take turns for all of the lanes, as they would for the device anyway."""

    def __init__(self, context: cl.Context, count: int, capacity: int, threads: int) -> None:
        self.capacity = capacity
        self._context, self._count, self._cpu = context, count, CpuBackend(threads)
        self._lock = threading.Lock()
        self._lanes: list[Lane] = []

    def run(self, start: Callable[[Lane, Task], None], tasks: Iterable[Task]) -> None:
        """Starts each task on a lane, and finishes their downloads."""
        with self._lock:
            lanes = self._lanes or [Lane(self._context, self.capacity, self._cpu) for _ in range(self._count)]
            self._lanes = lanes
            turns = cycle(lanes)
            try:
                for task in tasks:
                    lane = next(turns)
                    lane.finish_download()
                    step()
                    start(lane, task)
                for _ in lanes:
                    next(turns).finish_download()
            except BaseException:
                self._lanes = []  # A queue that has failed may stay broken.
                for lane in lanes:
                    lane.abandon()
                raise
