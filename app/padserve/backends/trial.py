"""Tries the OpenCL driver in a process of its own, since a broken one may crash and not just fail."""

import signal
import subprocess
import sys

from padserve.backends.host import Device, list_devices, survey
from padserve.backends.supervisor import SELF_TEST_SECONDS
from padserve.errors import BackendUnavailable


def list_safe_devices(selector: str | None, threads: int | None = None) -> list[Device]:
    """As `list_devices`, once their self-tests have been seen not to kill a process."""
    devices = list_devices(selector, threads)
    command = [sys.executable, "-P", "-m", __name__, selector or ""]
    status = subprocess.run(command, capture_output=True, timeout=SELF_TEST_SECONDS, check=False).returncode
    if status < 0:
        raise BackendUnavailable(f"the driver crashed in its self-test ({signal.strsignal(-status)})", "backend")
    return devices


if __name__ == "__main__":
    survey(sys.argv[1] or None)
