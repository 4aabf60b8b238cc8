"""The server's workers: CPU threads, and one for each OpenCL device."""

import asyncio
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from padserve.backends.base import Backend
from padserve.backends.cpu import CpuBackend
from padserve.backends.host import BackendName, Device, Status, fault_of, reason_of
from padserve.backends.reference import ReferenceBackend
from padserve.backends.selftest import self_test
from padserve.backends.supervisor import SELF_TEST_SECONDS, Supervisor
from padserve.backends.workers import Workers
from padserve.errors import BackendFailed, BackendUnavailable, Overloaded, TooLarge

_T = TypeVar("_T")
INLINE_BYTES = 2 << 20
"""Up to here a pad takes about as long as the hop to a thread and back."""


class Pool:
    def __init__(
        self, threads: int, find_devices: Callable[[], list[Device]], queue_timeout: float, device_timeout: float
    ) -> None:
        self.cpu, self.reference = CpuBackend(threads), ReferenceBackend()
        self.devices: list[Supervisor] = []
        self.tested = threading.Event()
        self._queue_timeout, self._device_timeout = queue_timeout, device_timeout
        self._workers = Workers("padserve-cpu", max(2, threads))
        self._side_worker = Workers("padserve-side", 1)
        self._faults = {
            backend: fault for backend in (self.cpu, self.reference) if (fault := fault_of(partial(self_test, backend)))
        }
        self._no_device = "the search for devices is running"
        threading.Thread(target=self._start_devices, args=[find_devices], name="padserve-start", daemon=True).start()

    @property
    def queued(self) -> int:
        return self._workers.queued + sum(max(0, device.load - 1) for device in self.devices)

    def statuses(self) -> list[Status]:
        cpu, reference = (
            Status(backend.name, backend.device, backend not in self._faults, self._faults.get(backend))
            for backend in (self.cpu, self.reference)
        )
        devices = [device.status for device in self.devices] or [Status("opencl", None, False, self._no_device)]
        return [cpu, *devices, reference]

    def runs_inline(self, name: BackendName, nbytes: int) -> bool:
        """Whether the caller may simply use `self.cpu` on its own thread."""
        return nbytes <= INLINE_BYTES and name in ("auto", "cpu") and not self._faults

    async def offload(self, work: Callable[[], _T]) -> _T:
        """Run anything that would hold up the event loop."""
        return await self._workers.run(work, self._queue_timeout)

    async def offload_aside(self, work: Callable[[], _T]) -> _T:
        """Run something that may take seconds, on a thread that no pad needs."""
        return await self._side_worker.run(work, self._queue_timeout)

    async def run(self, name: BackendName, nbytes: int, work: Callable[[Backend], _T]) -> _T:
        """Call `work` with the backend on one of its workers. Under `auto` it may be called again with another."""
        if name == "opencl":
            return await (await self._named_device()).run(work, self._queue_timeout, self._device_timeout)
        if name == "auto" and (device := self._faster_device(nbytes)):
            try:
                return await device.run(work, self._queue_timeout, self._device_timeout)
            except (BackendFailed, Overloaded, TooLarge):
                pass
        backend = self._host_backend(name)
        return await self.offload(lambda: work(backend))

    def close(self) -> None:
        for workers in (self._workers, self._side_worker):
            workers.retire(Overloaded("the server is stopping"))
        for device in self.devices:
            device.close()

    def _host_backend(self, name: BackendName) -> Backend:
        if name == "neon" and self.cpu.device != "neon":
            raise BackendUnavailable(f"this host has no NEON; its cpu backend runs on {self.cpu.device}", "backend")
        backend = self.reference if name == "reference" or (name == "auto" and self.cpu in self._faults) else self.cpu
        if backend in self._faults:
            raise BackendUnavailable(f"backend {backend.name} is unavailable: {self._faults[backend]}", "backend")
        return backend

    def _faster_device(self, nbytes: int) -> Supervisor | None:
        winners = [d for d in self.devices if d.backend and d.race and d.race.device_wins(nbytes)]
        return min(winners, key=lambda device: device.load, default=None)

    async def _named_device(self) -> Supervisor:
        deadline = time.monotonic() + self._queue_timeout
        while not self.tested.is_set():
            if time.monotonic() > deadline:
                raise Overloaded("the OpenCL self-test is still running", "backend")
            await asyncio.sleep(0.02)
        proven = [device for device in self.devices if device.race]
        if not proven:
            reasons = "; ".join(f"{d.device.name}: {d.reason}" for d in self.devices) or self._no_device
            raise BackendUnavailable(f"backend opencl is unavailable: {reasons}", "backend")
        return min(proven, key=lambda device: (device.backend is None, device.load))

    def _start_devices(self, find_devices: Callable[[], list[Device]]) -> None:
        search = Workers("padserve-search", 1)
        try:
            self.devices = [Supervisor(d, self.cpu) for d in search.submit(find_devices).result(SELF_TEST_SECONDS)]
        except Exception as error:
            self._no_device = reason_of(error)
        search.retire(Overloaded("the search is over"))
        for device in self.devices:
            device.tested.wait()
        self.tested.set()
