"""Keeps one device in service: tests it, takes it out when it fails or hangs, and takes it back."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import NamedTuple, TypeVar

from padserve.backends.base import Backend
from padserve.backends.costs import Costs, measure_costs
from padserve.backends.discovery import Device
from padserve.backends.progress import Progress, StoppedError, step
from padserve.backends.workers import Workers
from padserve.errors import BackendFailed, Overloaded, PadError

_T = TypeVar("_T")
log = logging.getLogger("padserve")

SELF_TEST_SECONDS = 90.0
"""A first build on a small board is slow."""
FIRST_RETEST_SECONDS, LAST_RETEST_SECONDS = 1.0, 15.0
_MAX_HUNG_THREADS = 4
_CHECK_SECONDS = 0.05


class Timeouts(NamedTuple):
    queue: float
    """How long work may wait for the device."""
    hang: float
    """How long it may then go without finishing a piece."""


def reason_of(error: BaseException) -> str:
    """A driver's complaint, short enough for a reply."""
    return " ".join(str(error).split())[:400] or type(error).__name__


class Supervisor:
    """With timeouts, work runs on a thread of the device's own, which is left behind if it hangs."""

    def __init__(self, device: Device, cpu: Backend, timeouts: Timeouts | None) -> None:
        self.device = device
        self.backend: Backend | None = None
        """None while out of service."""
        self.costs: Costs | None = None
        """None until the device has worked once."""
        self.reason: str | None = "its self-test is running"
        self.load = 0
        self._cpu, self._timeouts = cpu, timeouts
        self._worker = Workers("padserve-opencl", 1)
        self._retired: list[Workers] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def test(self) -> None:
        """Put the device in service if it passes, else note the reason."""

        def start() -> tuple[Backend, Costs]:
            backend = self.device.start()
            return backend, self.costs or measure_costs(self._cpu, backend)

        try:
            started = start() if self._timeouts is None else self._worker.submit(start).result(SELF_TEST_SECONDS)
        except TimeoutError:
            self._take_out(f"its self-test gave no result within {SELF_TEST_SECONDS:g} s")
        except Exception as error:
            self._take_out(reason_of(error))
        else:
            self.backend, self.costs = started
            self.reason = None
            log.info("OpenCL device %s is in service", self.device.name)

    def run(self, work: Callable[[Backend], _T]) -> _T:
        backend = self.backend
        with self._lock:
            self.load += 1
        try:
            if backend is not None:
                timeouts = self._timeouts
                return work(backend) if timeouts is None else self._run_watched(partial(work, backend), timeouts)
        except Exception as error:
            if isinstance(error, PadError | StoppedError | MemoryError) and not isinstance(error, BackendFailed):
                raise  # These say nothing about the device's health.
            self._fail(backend, reason_of(error))
        finally:
            with self._lock:
                self.load -= 1
        raise BackendFailed(f"the OpenCL device {self.device.name} failed: {self.reason}", "backend")

    def close(self) -> None:
        self._closed.set()
        self._worker.retire(Overloaded("the server is stopping"))

    def _run_watched(self, work: Callable[[], _T], timeouts: Timeouts) -> _T:
        worker, progress, begin_by = self._worker, Progress(), time.monotonic() + timeouts.queue
        future = worker.submit(partial(progress.follow, work))
        try:
            while not wait([future], _CHECK_SECONDS).done:
                try:
                    step()
                except StoppedError:  # Pass it on, but keep watching: the device may yet hang.
                    progress.stop()
                    worker.withdraw(future, StoppedError())
                if progress.last_step is None and time.monotonic() > begin_by:
                    worker.withdraw(future, Overloaded(f"the device was not free within {timeouts.queue:g} s"))
                if progress.last_step is not None and time.monotonic() > progress.last_step + timeouts.hang:
                    progress.stop()
                    raise BackendFailed(f"no result within {timeouts.hang:g} s")
            return future.result()
        finally:
            del future  # An error's traceback would hold the work's buffers in a cycle.

    def _fail(self, backend: Backend | None, reason: str) -> None:
        """Of the callers that meet one fault together, the first takes the device out."""
        with self._lock:
            if backend is None or self.backend is not backend:
                return
            self._take_out(reason)
        threading.Thread(target=self._retest, name="padserve-retest", daemon=True).start()

    def _take_out(self, reason: str) -> None:
        self.reason, self.backend = reason, None
        self._worker.retire(BackendFailed(reason))
        self._retired.append(self._worker)
        level = logging.INFO if self._timeouts is None and self.costs is None else logging.WARNING
        log.log(level, "OpenCL device %s is out of service: %s", self.device.name, reason)

    def _retest(self) -> None:
        pause = FIRST_RETEST_SECONDS
        while self.backend is None and not self._closed.wait(pause):
            self._retired = [worker for worker in self._retired if worker.is_alive]
            if len(self._retired) < _MAX_HUNG_THREADS:
                self._worker = Workers("padserve-opencl", 1)
                self.test()
            pause = min(2 * pause, LAST_RETEST_SECONDS)
