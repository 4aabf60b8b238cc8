"""Two replicas behind nginx, each in turn stopped and started again under load."""

import itertools
import shutil
import signal
import time

from processes import nginx_before, queued_bytes, replica, retries_in
from swarm import Load, Result, judge, swarm

from tools.launcher import Server

_TRANSFER_BYTES = 1 << 16
_PATIENCE_SECONDS = 5


def _await_transfer(server: Server) -> bool:
    """Stopping an idle replica would prove little."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if queued_bytes(server.port) > _TRANSFER_BYTES:
            return True
        time.sleep(0.002)
    return False


def failover(load: Load, number: signal.Signals) -> Result:
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if nginx is None:
        raise SystemExit("this run needs nginx")
    exit_codes, busy_stops = [], 0
    with (
        replica(load.folder / "replica-1.log") as first,
        replica(load.folder / "replica-2.log") as second,
        nginx_before([first.port, second.port], nginx, load.folder / "nginx.log") as proxy,
        swarm(proxy.url, load) as locust,
    ):
        deadline = time.monotonic() + load.seconds
        for server in itertools.cycle([first, second]):
            is_busy = _await_transfer(server)
            if locust.poll() is not None or time.monotonic() > deadline:
                break
            busy_stops += is_busy
            exit_codes.append(server.stop(number))
            server.start()

    figures, faults = judge(load, ["cut short"] if number == signal.SIGKILL else [])
    retries = retries_in(proxy.log_path)
    figures |= {"stops": len(exit_codes), "stops_amid_a_transfer": busy_stops, "retried_by_nginx": dict(retries)}
    if len(exit_codes) < 2 or not retries:
        faults.append("the run was too short for each replica to be stopped under load")
    if number == signal.SIGTERM and any(exit_codes):
        faults.append(f"the replicas' exit codes were {exit_codes}")
    return Result(figures, faults)
