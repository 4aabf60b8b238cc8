"""Replicas and nginx as child processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import httpx

NGINX_CONF = Path(__file__).resolve().parents[1] / "nginx" / "nginx.conf"
_START_SECONDS, _STOP_SECONDS = 120, 35
_http = httpx.Client(trust_env=False, timeout=10, headers={"Connection": "close"})


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def queued_bytes(port: int) -> int:
    """What the kernel holds for the port's connections, in either direction."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(int(queue, 16) for row in rows if row[1].endswith(f":{port:04X}") for queue in row[4].split(":"))


def environment_without_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("PADSERVE_")}


class Listener:
    """A process that serves /health/ready on `port`. It can be stopped and started again."""

    def __init__(self, command: Sequence[str], port: int, log: Path) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.port, self.log, self._command = port, log, command
        log.write_bytes(b"")

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=environment_without_settings(), stdout=log, stderr=log)
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if _http.get(f"{self.url}/health/ready").is_success:
                    return
            time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"{self._command[0]} did not become ready:\n{self.log.read_text()[-2000:]}")

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(number)
        try:
            return self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Replica(Listener):
    def __init__(self, log: Path, *flags: str, prefix: Sequence[str] = ()) -> None:
        port = free_port()
        super().__init__([*prefix, sys.executable, "-m", "padserve", "serve", f"--port={port}", *flags], port, log)

    def metric(self, name: str) -> float:
        """Summed over the series that begin with `name`."""
        lines = _http.get(f"{self.url}/metrics").text.splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(name))


@contextmanager
def nginx_before(ports: Sequence[int], program: str, log: Path) -> Iterator[Listener]:
    """The shipped nginx.conf itself, beside loopback versions of the two files of addresses that it includes."""
    with tempfile.TemporaryDirectory(prefix="padserve-nginx-") as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o755)  # started by root, nginx's workers run as nobody
        (folder / "nginx.conf").symlink_to(NGINX_CONF)
        (folder / "listen.conf").write_text(f"listen 127.0.0.1:{port};\n")
        lines = [line for line in NGINX_CONF.with_name("replicas.conf").read_text().splitlines() if " resolve " in line]
        servers = [line.replace("padserve:8000 resolve", f"127.0.0.1:{each}") for line in lines for each in ports]
        (folder / "replicas.conf").write_text("\n".join(servers))
        with Listener([program, "-e", "stderr", "-p", name, "-c", f"{name}/nginx.conf"], port, log) as proxy:
            yield proxy


def retries_in(nginx_log: Path) -> Counter[str]:
    """POSTs that nginx sent again, by their first try: 503 from a replica that drains, 502 for one that is gone."""
    entries = [json.loads(line) for line in nginx_log.read_text().splitlines() if line.startswith("{")]
    tries = [entry["replica_statuses"].split(", ") for entry in entries if entry["method"] == "POST"]
    return Counter(statuses[0] for statuses in tries if len(statuses) > 1)
