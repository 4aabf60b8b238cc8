"""A long mixed load under a memory cap, after which the server must hold no more than it did before."""

import csv
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from processes import replica
from swarm import Load, Result, judge, swarm

from tools.launcher import Server

_MIB = 1 << 20
_BUDGET_MIB, _DATA_LIMIT_MIB = 256, 1024
_ALLOWED_GROWTH_MIB = 16
_REST_SECONDS = 7
"""The server drops a buffer that has been idle for 5."""
_USERS = ("Pipeline", "Awkward")


class Usage(NamedTuple):
    resident_mib: float
    descriptors: int


def _usage(server: Server) -> Usage:
    process = psutil.Process(server.process.pid)
    return Usage(round(process.memory_info().rss / _MIB, 1), process.num_fds())


def _usage_under(load: Load, server: Server) -> list[Usage]:
    """A sample each second."""
    samples = []
    with swarm(server.url, load, _USERS) as locust:
        while locust.poll() is None and len(samples) < load.seconds:
            time.sleep(1)
            samples.append(_usage(server))
    return samples


def _usage_at_rest(server: Server) -> Usage:
    time.sleep(_REST_SECONDS)
    return _usage(server)


def _write_samples(samples: list[Usage], path: Path) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([Usage._fields, *samples])


def soak(load: Load) -> Result:
    cap = ["prlimit", f"--data={_DATA_LIMIT_MIB * _MIB}"]
    with replica(load.folder / "server.log", f"--max-inflight-bytes={_BUDGET_MIB}MiB", prefix=cap) as server:
        _usage_under(load._replace(seconds=min(60, load.seconds)), server)  # fills the bounded caches
        early_faults = [f"in the warm-up, {fault}" for fault in judge(load, ["hung up"]).faults]
        before = _usage_at_rest(server)
        samples = _usage_under(load, server)
        after = _usage_at_rest(server)
        still_claimed = server.metric("padserve_inflight_bytes")
    _write_samples(samples, load.folder / "usage.csv")

    figures, faults = judge(load, ["hung up"])
    minutes = [samples[start : start + 60] for start in range(0, len(samples), 60)]
    figures |= {
        "at_rest_before": before._asdict(),
        "at_rest_after": after._asdict(),
        "median_mib_by_minute": [round(statistics.median(each.resident_mib for each in part)) for part in minutes],
        "most_descriptors_by_minute": [max(each.descriptors for each in part) for part in minutes],
        "most_mib": max(each.resident_mib for each in samples),
    }
    if after.resident_mib > before.resident_mib + _ALLOWED_GROWTH_MIB:
        faults.append(f"memory at rest grew from {before.resident_mib} to {after.resident_mib} MiB")
    if after.descriptors > before.descriptors:
        faults.append(f"descriptors at rest grew from {before.descriptors} to {after.descriptors}")
    if still_claimed:
        faults.append(f"{still_claimed:.0f} bytes are in flight with no request under way")
    return Result(figures, early_faults + faults)
