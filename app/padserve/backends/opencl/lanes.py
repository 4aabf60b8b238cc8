"""A lane is a queue with a few buffers of its own. Lanes side by side overlap copies, transfers and kernels."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

import numpy as np
import pyopencl as cl

from padserve.backends.opencl.faults import forget_locals
from padserve.core.dtypes import Array

Task = TypeVar("Task")


class Lane:
    """Its buffers hold `capacity` bytes each, and are made on first use."""

    def __init__(self, context: cl.Context, capacity: int) -> None:
        self.queue = cl.CommandQueue(context)
        self._context, self._capacity = context, capacity
        self._scratch: dict[int, cl.Buffer] = {}
        self._pinned: Array | None = None
        self._upload: cl.Event | None = None  # Kept, because pyopencl waits for a transfer whose event is dropped.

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

    def upload(self, size: int) -> None:
        """Starts to send so many pinned bytes to stage 0."""
        if size:
            self._upload = cl.enqueue_copy(self.queue, self.scratch(0), self.pinned()[:size], is_blocking=False)

    def download(self, stage: int, out: Array) -> None:
        pinned = self.pinned()[: out.size]
        # A blocking read would hold up the other lanes on NVIDIA's driver.
        cl.enqueue_copy(self.queue, pinned, self.scratch(stage), is_blocking=False).wait()
        out[:] = pinned

    def map(self, buffer: cl.Buffer, access: int) -> Array:
        """Waits for the queue. The array's `base` is the mapping."""
        map_buffer: Callable[..., tuple[Array, cl.Event]] = cl.enqueue_map_buffer  # type: ignore[assignment]
        return map_buffer(self.queue, buffer, access, 0, (buffer.size,), np.uint8)[0]


class LanePool:
    def __init__(self, context: cl.Context, count: int, capacity: int) -> None:
        self.capacity = capacity
        self._context, self._count = context, count
        self._permits = threading.Semaphore(count)
        self._idle: list[Lane] = []
        self._closed = False
        self._helpers = ThreadPoolExecutor(count, "padserve-opencl-lane")

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        """Waits for a free lane. One that has failed is not used again."""
        with self._permits:
            try:
                lane = self._idle.pop()
            except IndexError:
                lane = Lane(self._context, self.capacity)
            try:
                yield lane
            except BaseException:
                with suppress(cl.Error):
                    lane.queue.finish()  # The device must be done with the caller's memory.
                raise
            if not self._closed:
                self._idle.append(lane)

    def spread(self, work: Callable[[Lane, Task], None], tasks: Sequence[Task]) -> None:
        """Does every task on some lane. When this ends, by an error too, no thread runs or holds `work`."""
        # Helpers reach the work through this list, because an executor keeps its arguments for a while.
        pending = [(work, task) for task in reversed(tasks)]
        helpers: list[Future[None]] = []
        try:
            with suppress(RuntimeError):  # Closed, or the interpreter is exiting: this thread does it all.
                for _ in range(min(len(tasks), self._count) - 1):
                    helpers.append(self._helpers.submit(self._drain, pending))
            self._drain(pending)
        finally:
            pending.clear()
            started = [helper for helper in helpers if not helper.cancel()]
            errors = [error for helper in started if (error := helper.exception())]  # Waits for each.
            for error in errors:
                forget_locals(error)
        if errors:
            raise errors[0]

    def close(self) -> None:
        self._closed = True
        self._helpers.shutdown(wait=False)
        self._idle.clear()

    def _drain(self, pending: list[tuple[Callable[[Lane, Task], None], Task]]) -> None:
        with self.lane() as lane:
            while True:
                try:
                    work, task = pending.pop()
                except IndexError:
                    return
                work(lane, task)
