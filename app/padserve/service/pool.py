"""The server's threads, in lanes, so that short work never queues behind long work."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal, TypeVar, get_args

from padserve.backends.progress import StoppedError
from padserve.backends.workers import Workers
from padserve.errors import Overloaded

_T = TypeVar("_T")
Lane = Literal["short-codec", "long-codec", "short-kernel", "long-kernel", "device", "inspect"]
_DEVICE_THREADS = 64
"""These threads mostly wait for a device, which has a queue of its own."""
_LEAST_WAIT_SECONDS = 0.25
"""Even with no queue timeout, a thread needs a moment to wake."""


class Pool:
    def __init__(self, threads: int, queue_timeout: float) -> None:
        counts = dict.fromkeys(get_args(Lane), max(2, threads)) | {"device": _DEVICE_THREADS, "inspect": 1}
        self._lanes = {lane: Workers(f"padserve-{lane}", count) for lane, count in counts.items()}
        self._queue_timeout = max(queue_timeout, _LEAST_WAIT_SECONDS)

    @property
    def queued(self) -> int:
        return sum(workers.queued for workers in self._lanes.values())

    def submit(self, lane: Lane, work: Callable[[], _T]) -> Future[_T]:
        return self._lanes[lane].submit(work)

    async def result(self, lane: Lane, future: Future[_T]) -> _T:
        """Raises `Overloaded` if the work is not begun in time. If this is cancelled, waiting work is dropped."""
        withdraw, late = self._lanes[lane].withdraw, f"no worker was free within {self._queue_timeout:g} s"
        timer = asyncio.get_running_loop().call_later(self._queue_timeout, withdraw, future, Overloaded(late))
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            withdraw(future, StoppedError())
            raise
        finally:
            timer.cancel()
            del future  # An error's traceback would hold the work's buffers in a cycle.

    def close(self) -> None:
        for workers in self._lanes.values():
            workers.retire(Overloaded("the server is stopping"))
