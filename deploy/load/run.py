"""Start servers on loopback, load them with locust, and write a report. The exit code is 1 on any fault."""

import argparse
import json
import signal
import sys
from functools import partial
from pathlib import Path

from failover import failover
from processes import gateway_before_accelerator, replica
from slow import BUDGET, CROWDS, observe
from soak import soak
from swarm import Load, Result, judge, swarm

_PATIENCE_SECONDS = 2


def mix(load: Load) -> Result:
    with replica(load.folder / "server.log") as server, swarm(server.url, load):
        pass
    return judge(load)


def batches(load: Load) -> Result:
    with gateway_before_accelerator() as (server, _):
        with swarm(server.url, load, ["Gateway"]):
            pass
        rows, count = (server.metric(f"padserve_gateway_batch_rows_{part}") for part in ("sum", "count"))
        (load.folder / "server.log").write_text(server.log)
    figures, faults = judge(load, allowed=["hung up"])
    return Result({**figures, "batches": round(count), "rows": round(rows)}, faults)


def slow(load: Load) -> Result:
    """Each crowd in turn, for the length of the load, with locust's users beside it all."""
    figures: dict[str, object] = {}
    faults = []
    with replica(load.folder / "server.log") as server:
        for name, crowd in CROWDS.items():
            with swarm(server.url, load):
                seen = observe(server, crowd, load.seconds)
            milliseconds = {probe: round(1e3 * seconds) for probe, seconds in seen.slowest_seconds.items()}
            figures[name] = {"slowest_ms": milliseconds, "growth_mib": seen.growth >> 20, **judge(load).figures}
            failed = {
                "a request took too long": max(seen.slowest_seconds.values()) > _PATIENCE_SECONDS,
                f"requests beside it got {seen.probe_outcomes}": seen.probe_outcomes != {"right"},
                f"its own clients got {seen.crowd_outcomes}": not seen.crowd_outcomes <= {"right", "left"},
                "memory grew past 1.5 times the budget": server.peak_rss > 1.5 * BUDGET,
                **dict.fromkeys(judge(load).faults, True),
            }
            faults += [f"{name}: {fault}" for fault, is_so in failed.items() if is_so]
    return Result(figures, faults)


SCENARIOS = {
    "mix": (mix, 30),
    "gateway": (batches, 30),
    "slow": (slow, 15),
    "restart": (partial(failover, number=signal.SIGTERM), 120),
    "kill": (partial(failover, number=signal.SIGKILL), 120),
    "soak": (soak, 600),
}
"""Each with its default length in seconds."""


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenario",
        nargs="?",
        choices=SCENARIOS,
        default="mix",
        help="mix (default): one server. slow: the same beside slow and heavy clients. "
        "gateway: sentences, batched for a simulated accelerator. "
        "restart, kill: SIGTERM or SIGKILL for each of two replicas behind nginx. "
        "soak: one server under a memory cap, with refusals and hang-ups",
    )
    parser.add_argument(
        "--users", type=_positive, default=16, help="each sends up to 5 requests a second, or 40 to the gateway [16]"
    )
    parser.add_argument(
        "--seconds", type=_positive, help="[mix and gateway 30, slow 15 for each crowd, restart and kill 120, soak 600]"
    )
    parser.add_argument("--reports", type=Path, default=Path("reports"), help="[reports]")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the children are stopped too

    scenario, seconds = SCENARIOS[options.scenario]
    load = Load(options.users, options.seconds or seconds, options.reports / options.scenario)
    load.folder.mkdir(parents=True, exist_ok=True)
    print(f"{options.scenario}: {load.users} users for {load.seconds} s, reported in {load.folder}", flush=True)
    figures, faults = scenario(load)
    summary = {"users": load.users, "seconds": load.seconds, **figures, "faults": faults}
    (load.folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    for name, value in figures.items():
        print(f"{name}: {value}")
    print("\n".join(f"FAILED: {fault}" for fault in faults) or "passed")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
