"""Tries the OpenCL drivers in a process of its own, since a broken one may crash and not just fail."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from padserve.backends.discovery import Device, list_devices
from padserve.backends.supervisor import SELF_TEST_SECONDS
from padserve.errors import BackendUnavailable


def list_safe_devices(selector: str | None, threads: int | None = None) -> list[Device]:
    """As `list_devices`, once loading the drivers and their self-tests have been seen not to kill a process."""
    registry = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    if not registry.is_file() and not any(registry.glob("*.icd")):
        list_devices(selector)  # With no driver this raises, which saves starting a process.
    command = [sys.executable, "-P", "-m", __name__, selector or ""]
    status = subprocess.run(command, capture_output=True, check=False).returncode
    if status < 0:
        fate = "hung" if status == -signal.SIGALRM else f"crashed ({signal.strsignal(-status)})"
        raise BackendUnavailable(f"the OpenCL driver {fate} when it was tried", "backend")
    return list_devices(selector, threads)


if __name__ == "__main__":
    signal.alarm(int(SELF_TEST_SECONDS) - 1)
    for device in list_devices(sys.argv[1] or None):
        with suppress(Exception):  # the caller will meet the same error, and report it
            device.start()
