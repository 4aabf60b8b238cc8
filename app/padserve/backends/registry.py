"""The one place that chooses a backend, knows which ones work, and falls back when one fails."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple, TypeVar

from padserve.backends.base import Backend
from padserve.backends.cpu import CpuBackend
from padserve.backends.discovery import Device, list_devices
from padserve.backends.names import REAL_BACKENDS, LocalBackendName
from padserve.backends.processors import default_threads
from padserve.backends.reference import ReferenceBackend
from padserve.backends.selftest import self_test
from padserve.backends.supervisor import SELF_TEST_SECONDS, Supervisor, Timeouts, reason_of
from padserve.backends.workers import Workers
from padserve.errors import BackendFailed, BackendUnavailable, InvalidRequest, Overloaded, TooLarge

_T = TypeVar("_T")
_LEAST_FOR_A_DEVICE = 2 << 20
"""`auto` keeps smaller outputs on the CPU, which is done with them before a device could be reached."""


class Status(NamedTuple):
    """An entry of `/health`'s `backends`."""

    name: str
    device: str | None
    available: bool
    reason: str | None = None


class Registry:
    """Chooses a backend for each piece of work, and runs it there. Any number of threads may call it.

    A server gives `timeouts` and calls `open_devices` at its start. Without them, as for calls in process, all work
    runs on the caller's thread, and the first device that works is opened once a call names `opencl`.
    """

    def __init__(
        self, threads: int, find_devices: Callable[[], list[Device]], timeouts: Timeouts | None = None
    ) -> None:
        self.cpu = CpuBackend(threads)
        self.tested = threading.Event()
        self._on_host: dict[str, Backend] = {backend.name: backend for backend in (self.cpu, ReferenceBackend())}
        self._cpus = {threads: self.cpu}
        self._faults: dict[str, str] = {}
        self._devices: list[Supervisor] = []
        self._inherited: list[Supervisor] = []
        self._no_device = "the search for devices is running"
        self._find_devices, self._timeouts = find_devices, timeouts
        self._opening = threading.Lock()

    def run(self, name: LocalBackendName, nbytes: int, work: Callable[[Backend], _T], threads: int | None = None) -> _T:
        """Call `work` with the backend for an output of `nbytes`. Under `auto` it may be called again with another."""
        if nbytes <= _LEAST_FOR_A_DEVICE and name == "auto" and not (threads or self._faults):
            return work(self.cpu)
        if name == "opencl":
            return self._named_device().run(work)
        if name == "auto" and (device := self._faster_device(nbytes)):
            with suppress(BackendFailed, Overloaded, TooLarge):
                return device.run(work)
        return work(self._host_backend(name, threads))

    def host_choice(self, name: LocalBackendName, nbytes: int, threads: int | None = None) -> Backend | None:
        """The backend that `run` would use now, or None if that is a device."""
        if nbytes <= _LEAST_FOR_A_DEVICE and name == "auto" and not (threads or self._faults):
            return self.cpu  # The usual case, which the rest would also arrive at.
        is_for_device = name == "opencl" or (name == "auto" and self._faster_device(nbytes))
        return None if is_for_device else self._host_backend(name, threads)

    def choose(self, name: LocalBackendName, nbytes: int = 0, threads: int | None = None) -> Backend:
        """The backend that `run` would use now, for a caller that wants no fallback."""
        return self.run(name, nbytes, lambda backend: backend, threads)

    def test_host_backends(self) -> None:
        for name, backend in self._on_host.items():
            try:
                self_test(backend)
            except Exception as error:
                self._faults[name] = reason_of(error)

    def open_devices(self, stop_at_first: bool = False) -> None:
        try:
            self._devices = [Supervisor(device, self.cpu, self._timeouts) for device in self._search()]
        except Exception as error:
            self._no_device = reason_of(error)
        for device in self._devices:
            device.test()
            if stop_at_first and device.backend:
                self._devices = [device]
                break
        self.tested.set()

    def statuses(self) -> list[Status]:
        found = [Status(n, b.device, n not in self._faults, self._faults.get(n)) for n, b in self._on_host.items()]
        found += [Status("opencl", d.device.name, d.reason is None, d.reason) for d in self._devices]
        if not self._devices:
            found.append(Status("opencl", None, False, self._no_device))
        return sorted(found, key=lambda status: REAL_BACKENDS.index(status.name))

    @property
    def queued(self) -> int:
        return sum(max(0, device.load - 1) for device in self._devices)

    def close(self) -> None:
        for device in self._devices:
            device.close()

    def forget_devices(self) -> None:
        """In a forked child, which has none of the drivers' threads. The devices are kept, as freeing one may hang."""
        self._inherited += self._devices
        self._devices, self._opening = [], threading.Lock()

    def _search(self) -> list[Device]:
        if self._timeouts is None:
            return self._find_devices()
        search = Workers("padserve-search", 1)
        try:
            return search.submit(self._find_devices).result(SELF_TEST_SECONDS)
        finally:
            search.retire(Overloaded("the search is over"))

    def _host_backend(self, name: str, threads: int | None) -> Backend:
        if name == "neon" and self.cpu.device != "neon":
            raise BackendUnavailable(f"this host has no NEON; its cpu backend runs on {self.cpu.device}", "backend")
        if name not in self._on_host:
            if name == "cuda":
                raise InvalidRequest("backend cuda takes only tensors that are already on a CUDA device", "backend")
            name = "reference" if name == "auto" and "cpu" in self._faults else "cpu"
        if name in self._faults:
            raise BackendUnavailable(f"backend {name} is unavailable: {self._faults[name]}", "backend")
        if name == "cpu" and threads:  # Always the same object, by which a prepared kernel is found again.
            return self._cpus.get(threads) or self._cpus.setdefault(threads, CpuBackend(threads))
        return self._on_host[name]

    def _faster_device(self, nbytes: int) -> Supervisor | None:
        if nbytes <= _LEAST_FOR_A_DEVICE:
            return None
        winners = [d for d in self._devices if d.backend and d.costs and d.costs.device_wins(nbytes)]
        return min(winners, key=lambda device: device.load, default=None)

    def _named_device(self) -> Supervisor:
        if self._timeouts is None:
            with self._opening:
                if not any(device.costs for device in self._devices):
                    self.open_devices(stop_at_first=True)
        elif not self.tested.wait(self._timeouts.queue):
            raise Overloaded("the OpenCL self-test is still running", "backend")
        proven = [device for device in self._devices if device.costs]
        if not proven:
            reasons = "; ".join(f"{d.device.name}: {d.reason}" for d in self._devices) or self._no_device
            raise BackendUnavailable(f"backend opencl is unavailable: {reasons}", "backend")
        return min(proven, key=lambda device: (device.backend is None, device.load))


@cache
def local_registry() -> Registry:
    """The one for calls in process."""
    threads = default_threads()
    registry = Registry(threads, lambda: list_devices(os.environ.get("PADSERVE_OPENCL_DEVICE"), threads))
    os.register_at_fork(after_in_child=registry.forget_devices)
    return registry
