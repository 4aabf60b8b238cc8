"""The backends of this host, by name. OpenCL is loaded only when asked for."""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Literal, NamedTuple

from padserve.backends.auto import Race, race
from padserve.backends.base import Backend
from padserve.backends.cpu import CpuBackend, cpus_on_offer
from padserve.backends.reference import ReferenceBackend
from padserve.backends.selftest import self_test
from padserve.core.schema import choice
from padserve.errors import BackendUnavailable, InvalidRequest

BackendName = Literal["auto", "cpu", "neon", "opencl", "reference"]
BackendChoice = Annotated[BackendName, choice(BackendName)]


class Status(NamedTuple):
    """An entry of `/health`'s `backends`."""

    name: str
    device: str | None
    available: bool
    reason: str | None = None


class Device(NamedTuple):
    """An OpenCL device that is listed, and may or may not work."""

    name: str
    open: Callable[[], Backend]

    def start(self) -> Backend:
        """Raises whatever the driver does."""
        backend = self.open()
        self_test(backend)
        return backend


def list_devices(selector: str | None, threads: int | None = None) -> list[Device]:
    """Best first. Raises `BackendUnavailable` with the reason if there is none."""
    try:
        from padserve.backends.opencl import OpenCLBackend, find_devices
    except ImportError as error:
        raise BackendUnavailable(f"pyopencl does not load: {error}", "backend") from error
    return [Device(d.name.strip(), partial(OpenCLBackend, d, threads=threads)) for d in find_devices(selector)]


def reason_of(error: BaseException) -> str:
    """A driver's complaint, short enough for a reply."""
    return " ".join(str(error).split())[:400] or type(error).__name__


def fault_of(test: Callable[[], object]) -> str | None:
    """Why a self-test fails, or None if it passes."""
    try:
        test()
    except Exception as error:
        return reason_of(error)
    return None


def default_threads() -> int:
    threads = os.environ.get("PADSERVE_THREADS", "").strip()
    if threads and not (threads.isdecimal() and int(threads) > 0):
        raise InvalidRequest(f"PADSERVE_THREADS must be a whole number above 0, not {threads!r}", "threads")
    return int(threads or cpus_on_offer())


_cpu_with = cache(CpuBackend)


class Host:
    """The backends for calls in process, which run on the caller's thread."""

    def __init__(self) -> None:
        self.cpu = CpuBackend(default_threads())
        self._device: tuple[Backend, Race] | None = None
        self._lock = threading.Lock()

    def choose(self, name: BackendName, nbytes: int, threads: int | None = None) -> Backend:
        cpu = self.cpu if threads is None else _cpu_with(threads)
        if name == "auto":
            # Opening a device takes longer than thousands of pads, so only one that is already open competes.
            return self._device[0] if self._device and self._device[1].device_wins(nbytes) else cpu
        if name == "neon":
            return CpuBackend(cpu.threads, "neon")
        return cpu if name == "cpu" else ReferenceBackend() if name == "reference" else self._open_device()

    def _open_device(self) -> Backend:
        with self._lock:
            self._device = self._device or self._first_working_device()
            return self._device[0]

    def _first_working_device(self) -> tuple[Backend, Race]:
        reasons = []
        for device in list_devices(os.environ.get("PADSERVE_OPENCL_DEVICE"), self.cpu.threads):
            try:
                backend = device.start()
                return backend, race(self.cpu, backend)
            except Exception as error:
                reasons.append(f"{device.name}: {reason_of(error)}")
        raise BackendUnavailable(f"no OpenCL device works ({'; '.join(reasons)})", "backend")


@cache
def this_host() -> Host:
    return Host()


def survey(find_devices: Callable[[], list[Device]]) -> list[Status]:
    """Self-test every backend and device."""
    found = [_status("cpu", Device(CpuBackend().device, CpuBackend))]
    try:
        found += [_status("opencl", device) for device in find_devices()]
    except BackendUnavailable as error:
        found.append(Status("opencl", None, False, error.message))
    return [*found, _status("reference", Device(ReferenceBackend.device, ReferenceBackend))]


def _status(name: str, device: Device) -> Status:
    fault = fault_of(device.start)
    return Status(name, device.name, fault is None, fault)
