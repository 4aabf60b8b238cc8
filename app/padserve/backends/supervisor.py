"""Keeps one OpenCL device in service: tests it, takes it out when it fails or hangs, and takes it back."""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

from padserve.backends.auto import Race, race
from padserve.backends.base import Backend
from padserve.backends.host import Device, Status, reason_of
from padserve.backends.workers import Workers
from padserve.errors import BackendFailed, Overloaded, TooLarge

_T = TypeVar("_T")
log = logging.getLogger("padserve")

SELF_TEST_SECONDS = 90.0
"""A first build on a small board is slow."""
FIRST_RETEST_SECONDS, LAST_RETEST_SECONDS = 1.0, 15.0
_MAX_HUNG_THREADS = 4


class Supervisor:
    def __init__(self, device: Device, cpu: Backend) -> None:
        self.device = device
        self.backend: Backend | None = None
        """None while out of service."""
        self.race: Race | None = None
        """None until the device has worked once."""
        self.reason: str | None = "its self-test is running"
        self.tested = threading.Event()
        self.load = 0
        self._cpu = cpu
        self._worker = Workers("padserve-opencl", 1)
        self._retired: list[Workers] = []
        self._fault, self._closed = threading.Event(), threading.Event()
        threading.Thread(target=self._supervise, name="padserve-supervisor", daemon=True).start()

    @property
    def status(self) -> Status:
        return Status("opencl", self.device.name, self.reason is None, self.reason)

    async def run(self, work: Callable[[Backend], _T], queue_timeout: float, run_timeout: float) -> _T:
        backend = self.backend
        self.load += 1
        try:
            if backend is not None:
                return await self._worker.run(lambda: work(backend), queue_timeout, run_timeout)
        except (Overloaded, TooLarge):
            raise
        except Exception as error:
            if self.backend is backend:
                self._take_out(error)
                self._fault.set()
        finally:
            self.load -= 1
        raise BackendFailed(f"the OpenCL device {self.device.name} failed: {self.reason}", "backend")

    def close(self) -> None:
        self._closed.set()
        self._fault.set()
        self._worker.retire(Overloaded("the server is stopping"))

    def _take_out(self, error: Exception) -> None:
        self.backend, self.reason = None, reason_of(error)
        self._worker.retire(BackendFailed(self.reason))
        self._retired.append(self._worker)
        log.warning("OpenCL device %s is out of service: %s", self.device.name, self.reason)

    def _supervise(self) -> None:
        self._test()
        self.tested.set()
        while self.race is not None and self._fault.wait():  # a device that never worked is left alone
            self._fault.clear()
            pause = FIRST_RETEST_SECONDS
            while self.backend is None and not self._closed.wait(pause):
                self._retired = [worker for worker in self._retired if worker.is_alive]
                if len(self._retired) < _MAX_HUNG_THREADS:
                    self._worker = Workers("padserve-opencl", 1)
                    self._test()
                pause = min(2 * pause, LAST_RETEST_SECONDS)
            if self._closed.is_set():
                return

    def _test(self) -> None:
        def start() -> tuple[Backend, Race]:
            backend = self.device.start()
            return backend, self.race or race(self._cpu, backend)

        try:
            self.backend, self.race = self._worker.submit(start).result(SELF_TEST_SECONDS)
        except TimeoutError:
            self._take_out(TimeoutError(f"its self-test gave no result within {SELF_TEST_SECONDS:g} s"))
        except Exception as error:
            self._take_out(error)
        else:
            self.reason = None
            log.info("OpenCL device %s is in service", self.device.name)
