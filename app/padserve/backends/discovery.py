"""The OpenCL devices of this host. pyopencl is loaded only when they are asked for."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from padserve.backends.base import Backend
from padserve.backends.selftest import self_test
from padserve.errors import BackendUnavailable
from padserve.loading import LOADING


class Device(NamedTuple):
    """A device that is listed, and may or may not work."""

    name: str
    open: Callable[[], Backend]

    def start(self) -> Backend:
        """Open and self-test it. Raises whatever the driver does."""
        backend = self.open()
        self_test(backend)
        return backend


def list_devices(selector: str | None, threads: int | None = None) -> list[Device]:
    """The OpenCL devices, best first. Raises `BackendUnavailable` with the reason if there is none."""
    try:
        with LOADING:
            from padserve.backends.opencl import OpenCLBackend, find_devices
    except ImportError as error:
        raise BackendUnavailable(f"pyopencl does not load: {error}", "backend") from error
    return [Device(d.name.strip(), partial(OpenCLBackend, d, threads=threads)) for d in find_devices(selector)]
