"""A real `padserve serve` process on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import msgpack
import numpy as np
import psutil

from padserve.core.dtypes import DTYPES

MSGPACK = {"content-type": "application/vnd.msgpack"}
NO_OPENCL = {"OCL_ICD_VENDORS": "/nonexistent"}
"""For a quick start."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.03)
    return result


class Server:
    """`command` replaces `padserve serve`, and `prefix` goes before it. `client` is for `httpx.Client`."""

    def __init__(self, *flags, env=NO_OPENCL, prefix=(), command=("-m", "padserve", "serve"), port=None, client=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = Path(tempfile.mkstemp(prefix="padserve-test-")[1])
        clean = {name: value for name, value in os.environ.items() if not name.startswith("PADSERVE_")}
        with self._log.open("wb") as log:
            arguments = [*prefix, sys.executable, *command, "--port", str(self.port), *map(str, flags)]
            self.process = subprocess.Popen(arguments, env=clean | env, stdout=log, stderr=log)
        self.http = httpx.Client(**{"base_url": self.url, "timeout": 60, "trust_env": False, **(client or {})})
        try:
            wait_until(lambda: self.readiness() == 200, 120)
        except BaseException:
            self.stop()
            raise

    def readiness(self):
        """The status of /health/ready, or None if there is no answer."""
        assert self.process.poll() is None, self.log
        try:
            return self.http.get("/health/ready").status_code
        except httpx.TransportError:
            return None

    @property
    def log(self):
        return self._log.read_text()

    @property
    def rss(self):
        return psutil.Process(self.process.pid).memory_info().rss

    @property
    def peak_rss(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(name))

    def post_msgpack(self, path, document):
        return self.http.post(path, content=msgpack.packb(document), headers=MSGPACK)

    def stop(self):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._log.unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


def tensor_of(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}


def array_of(tensor):
    return np.frombuffer(tensor["data"], DTYPES[tensor["dtype"]].numpy).reshape(tensor["shape"])


def padded_array(body):
    return array_of(msgpack.unpackb(body)["tensor"])
