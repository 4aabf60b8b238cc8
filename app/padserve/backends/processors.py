"""How many threads the kernels may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from padserve.errors import InvalidRequest


def default_threads() -> int:
    threads = os.environ.get("PADSERVE_THREADS", "").strip()
    if threads and not (threads.isdecimal() and int(threads) > 0):
        raise InvalidRequest(f"PADSERVE_THREADS must be a whole number above 0, not {threads!r}", "threads")
    return int(threads or cpus_on_offer())


def cpus_on_offer(root: Path = Path("/")) -> int:
    """The cores that this process may use, capped by the quota of its container or its systemd unit."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, then v1
            with suppress(OSError, ValueError):  # The file is absent, or the quota is "max".
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def _control_groups(root: Path) -> Iterator[Path]:
    """The process's groups and those above them, since a quota may be on any. A container sees its own at the top."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                for mount in {controllers, controllers and "cpu"}:
                    yield from (root / "sys/fs/cgroup" / mount / part for part in (group, *group.parents))
