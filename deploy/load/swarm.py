"""One headless run of locust, and what its users saw."""

import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tools.launcher import environment_without_settings

_LOCUSTFILE = Path(__file__).with_name("locustfile.py")
_FINISH_SECONDS = 70
"""Longer than a user's timeout, so that the last requests are counted too."""


class Load(NamedTuple):
    users: int
    seconds: int
    folder: Path


class Result(NamedTuple):
    figures: dict[str, object]
    faults: list[str]


@contextmanager
def swarm(url: str, load: Load, classes: Sequence[str] = ("Pipeline",)) -> Iterator[subprocess.Popen[bytes]]:
    """Runs beside the block, which ends when locust has."""
    (load.folder / "outcomes.json").unlink(missing_ok=True)
    command = [
        *(sys.executable, "-m", "locust", f"--locustfile={_LOCUSTFILE}", f"--host={url}", "--headless"),
        *(f"--users={load.users}", f"--spawn-rate={load.users}", f"--run-time={load.seconds}"),
        *(f"--stop-timeout={_FINISH_SECONDS}", "--only-summary", "--html=locust.html", "--outcomes=outcomes.json"),
        *classes,
    ]
    with (load.folder / "locust.log").open("wb") as log:
        locust = subprocess.Popen(command, cwd=load.folder, env=environment_without_settings(), stdout=log, stderr=log)
    try:
        yield locust
        locust.wait(load.seconds + 2 * _FINISH_SECONDS)
    finally:
        locust.kill()
        locust.wait()


def judge(load: Load, allowed: Sequence[str] = ()) -> Result:
    """Any outcome of the last swarm but `right` and the `allowed` ones is a fault."""
    path = load.folder / "outcomes.json"
    outcomes = Counter(json.loads(path.read_text()) if path.exists() else {})
    faults = [f"{name}: {count} requests" for name, count in outcomes.items() if name not in ("right", *allowed)]
    if not outcomes["right"]:
        faults.append("no request was answered rightly; see locust.log")
    return Result({"outcomes": dict(outcomes)}, faults)
