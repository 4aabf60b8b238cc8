"""Threads behind a bounded queue."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from padserve.errors import Overloaded, PadError

_T = TypeVar("_T")
MAX_QUEUED = 1024
_CHECK_SECONDS = 0.25


class Job(Future[_T]):
    started: float | None = None
    """By `time.perf_counter`."""


class Workers:
    """Unlike those of `concurrent.futures`, these threads do not hold up the exit when a driver hangs in one."""

    def __init__(self, name: str, count: int) -> None:
        self._jobs: queue.SimpleQueue[tuple[Job[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._refusal: PadError | None = None
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    @property
    def queued(self) -> int:
        return self._jobs.qsize()

    @property
    def is_alive(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def submit(self, work: Callable[[], _T]) -> Job[_T]:
        if self._refusal is not None:
            raise self._refusal.fresh()
        if self.queued >= MAX_QUEUED:
            raise Overloaded(f"{MAX_QUEUED} jobs are waiting for a worker already")
        job: Job[_T] = Job()
        self._jobs.put((job, work))
        return job

    async def run(self, work: Callable[[], _T], queue_timeout: float, run_timeout: float = float("inf")) -> _T:
        """Raises `Overloaded` if the work is not begun in time, and `TimeoutError` if it is not finished."""
        job = self.submit(work)
        outcome = asyncio.wrap_future(job)
        begin_by = time.perf_counter() + queue_timeout
        try:
            while not (await asyncio.wait([outcome], timeout=_CHECK_SECONDS))[0]:
                now = time.perf_counter()
                if now > begin_by and job.cancel():
                    raise Overloaded(f"no worker was free within {queue_timeout:g} s")
                if job.started is not None and now > job.started + run_timeout:
                    raise TimeoutError(f"no result within {run_timeout:g} s")
            return outcome.result()
        finally:
            outcome.cancel()
            del job, outcome  # an exception's traceback would hold the work's buffers in a cycle

    def retire(self, refusal: PadError) -> None:
        """Fail the jobs that wait, and let each thread end once it is free."""
        self._refusal = refusal
        try:
            while True:
                entry = self._jobs.get_nowait()
                if entry and entry[0].set_running_or_notify_cancel():
                    entry[0].set_exception(refusal.fresh())
        except queue.Empty:
            for _ in self._threads:
                self._jobs.put(None)

    def _work(self) -> None:
        while entry := self._jobs.get():
            job, work = entry
            del entry
            if job.set_running_or_notify_cancel():
                job.started = time.perf_counter()
                try:
                    result = work()
                    del work  # its buffers are free by the time that the caller hears
                    job.set_result(result)
                    del result
                except Exception as error:
                    job.set_exception(error)
            job = work = None  # type: ignore[assignment]
