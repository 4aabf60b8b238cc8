"""Starts servers on loopback, for the tests, the benchmarks and the load runs. Linux only."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx

_T = TypeVar("_T")
_START_SECONDS, _STOP_SECONDS = 120, 35
_given_ports: deque[int] = deque(maxlen=100)
PADSERVE = ("-m", "padserve", "serve")
NO_OPENCL = {"OCL_ICD_VENDORS": "/nonexistent"}
"""An environment in which a server starts quickly."""


def free_port() -> int:
    """Never one that it gave lately, whose server may not be listening yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            if (port := listener.getsockname()[1]) not in _given_ports:
                _given_ports.append(port)
                return port


def wait_until(condition: Callable[[], _T], seconds: float = 20) -> _T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def environment_without_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("PADSERVE_")}


class Process:
    """A program that listens on `port`. It starts at once, and can be stopped and started again.

    It is ready once `ready_path` gives a 200, or with None for that, once it takes a connection. Its output goes to
    `log_path`, by default a temporary file. `client` has options for the `httpx.Client` that talks to it.
    """

    def __init__(
        self,
        command: Sequence[object],
        port: int,
        env: Mapping[str, str] | None = None,
        log_path: Path | None = None,
        client: Mapping[str, Any] | None = None,
        ready_path: str | None = "/health/ready",
    ) -> None:
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.http = httpx.Client(**{"base_url": self.url, "timeout": 60, "trust_env": False, **(client or {})})
        self._command, self._env = list(map(str, command)), environment_without_settings() | dict(env or {})
        self._ready_path = ready_path
        self._folder = tempfile.TemporaryDirectory(prefix="padserve-log-")
        self.log_path = log_path or Path(self._folder.name, "log")
        self.log_path.write_bytes(b"")
        self.start()

    def start(self) -> None:
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._env, stdout=log, stderr=log)
        try:
            wait_until(lambda: self.readiness() == 200, _START_SECONDS)
        except BaseException:
            self.stop()
            raise

    def readiness(self) -> int | None:
        """The status of the readiness route, or None if there is no answer."""
        assert self.process.poll() is None, self.log[-4000:]
        if self._ready_path is None:
            with socket.socket() as probe:
                return None if probe.connect_ex(("127.0.0.1", self.port)) else 200
        try:
            return self.http.get(self._ready_path, headers={"connection": "close"}).status_code
        except httpx.TransportError:
            return None

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(number)
        try:
            return self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.http.close()
        self.stop()
        self._folder.cleanup()

    @property
    def log(self) -> str:
        return self.log_path.read_text()

    @property
    def rss(self) -> int:
        return self.memory("VmRSS")

    @property
    def peak_rss(self) -> int:
        return self.memory("VmHWM")

    def memory(self, field: str) -> int:
        return 1024 * int(self._proc("status").read_text().split(f"{field}:")[1].split()[0])

    def forget_peak(self) -> int:
        """Returns the resident bytes, from which the peak starts again."""
        self._proc("clear_refs").write_text("5")
        return self.rss

    def cpu_seconds(self) -> float:
        """With that of its workers."""
        pids = [self.process.pid, *self._proc(f"task/{self.process.pid}/children").read_text().split()]
        stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
        return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")

    def _proc(self, name: str) -> Path:
        return Path(f"/proc/{self.process.pid}/{name}")


class Server(Process):
    """`padserve serve` with these flags. `command` replaces it, as Python's arguments. `prefix` goes first."""

    def __init__(
        self,
        *flags: object,
        env: Mapping[str, str] = NO_OPENCL,
        prefix: Sequence[object] = (),
        command: Sequence[object] = PADSERVE,
        port: int | None = None,
        python: str = sys.executable,
        **options: Any,
    ) -> None:
        port = port or free_port()
        super().__init__([*prefix, python, *command, "--port", port, *flags], port, env, **options)

    def metric(self, name: str) -> float:
        """Summed over the series that begin with `name`."""
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(name))
