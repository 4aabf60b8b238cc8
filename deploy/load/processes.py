"""Replicas, nginx and a simulated accelerator as child processes on loopback."""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tools.launcher import Process, Server, free_port
from tools.upstreams import ROOT, gateway

NGINX_CONF = ROOT / "deploy/nginx/nginx.conf"


def replica(log: Path, *flags: str, prefix: Sequence[str] = ()) -> Server:
    """Its client keeps no connection, which would count among the server's descriptors."""
    return Server(*flags, env={}, prefix=prefix, log_path=log, client={"headers": {"connection": "close"}})


@contextmanager
def gateway_before_accelerator() -> Iterator[tuple[Server, Process]]:
    """The gateway model `tokens`, and its upstream: the benchmarks' simulated accelerator."""
    port, model = free_port(), (ROOT / "benchmarks/gateway.toml").read_text()
    with (
        Process([sys.executable, ROOT / "benchmarks/gateway_upstream.py", "simulated", port], port) as upstream,
        gateway(upstream.url, tokens=model) as server,
    ):
        yield server, upstream


def queued_bytes(port: int) -> int:
    """What the kernel holds for the port's connections, in either direction."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(int(queue, 16) for row in rows if row[1].endswith(f":{port:04X}") for queue in row[4].split(":"))


@contextmanager
def nginx_before(ports: Sequence[int], program: str, log: Path) -> Iterator[Process]:
    """The shipped nginx.conf itself, beside loopback versions of the two files of addresses that it includes."""
    with tempfile.TemporaryDirectory(prefix="padserve-nginx-") as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o755)  # started by root, nginx's workers run as nobody
        (folder / "nginx.conf").symlink_to(NGINX_CONF)
        (folder / "listen.conf").write_text(f"listen 127.0.0.1:{port};\n")
        lines = [line for line in NGINX_CONF.with_name("replicas.conf").read_text().splitlines() if " resolve " in line]
        servers = [line.replace("padserve:8000 resolve", f"127.0.0.1:{each}") for line in lines for each in ports]
        (folder / "replicas.conf").write_text("\n".join(servers))
        with Process([program, "-e", "stderr", "-p", name, "-c", f"{name}/nginx.conf"], port, log_path=log) as proxy:
            yield proxy


def retries_in(nginx_log: Path) -> Counter[str]:
    """POSTs that nginx sent again, by their first try: 503 from a replica that drains, 502 for one that is gone."""
    entries = [json.loads(line) for line in nginx_log.read_text().splitlines() if line.startswith("{")]
    tries = [entry["replica_statuses"].split(", ") for entry in entries if entry["method"] == "POST"]
    return Counter(statuses[0] for statuses in tries if len(statuses) > 1)
