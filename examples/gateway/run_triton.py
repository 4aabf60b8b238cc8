"""Runs the tritonserver of the `nvidia-pytriton` wheel with these arguments. It needs no GPU and no container."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

packages = Path(sysconfig.get_path("platlib"))
triton = packages / "pytriton" / "tritonserver"
libraries = [str(packages / "nvidia_pytriton.libs"), sysconfig.get_config_var("LIBDIR")]
# Triton's Python takes its packages from the first python3 on the PATH.
programs = [sysconfig.get_path("scripts"), os.environ["PATH"]]
environment = os.environ | {"LD_LIBRARY_PATH": ":".join(libraries), "PATH": ":".join(programs)}

with tempfile.TemporaryDirectory() as backends:
    # The wheel has a stub for each version of Python, and Triton wants the right one beside its backend.
    backend = shutil.copytree(triton / "backends" / "python", Path(backends, "python"))
    shutil.copy(
        triton / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub", backend
    )
    command = [triton / "bin" / "tritonserver", f"--backend-directory={backends}", *sys.argv[1:]]
    server = subprocess.Popen(command, env=environment)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: server.send_signal(number))
    sys.exit(server.wait())
