"""What proving costs and gains: no drift under right files, the audit's cost, and `trim`. Linux only."""

import argparse
import os
import statistics
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from itertools import cycle

from gateway_traffic import Entrant, check, compare
from servers import LOAD_CORE, PINNED
from timing import HERE, processor, show
from wire_load import generate

from tools.launcher import Process, Server, free_port
from tools.upstreams import gateway, triton

CLIENTS, CORES = 128, os.sched_getaffinity(0)


def upstream(script: str, model: str, *flags: object) -> Process:
    port = free_port()
    return Process([sys.executable, HERE / script, model, port, *flags], port, ready_path="/v2")


def audited(every: int) -> str:
    return (HERE / "gateway.toml").read_text() + f"\n[audit]\nevery = {every}\n"


def probed(server: Process) -> str:
    command = [sys.executable, "-m", "padserve", "probe", server.url, "minilm", "--trim"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def audits(server: Server, result: str) -> int:
    return int(server.metric(f'padserve_gateway_audits_total{{model="model",result="{result}"}}'))


def drift(options: Namespace) -> None:
    """Every padded batch is audited, where by default one in 200 is."""
    rows = []
    for dtype in options.dtypes:
        with (
            upstream("proving_upstream.py", dtype) as server,
            gateway(server.url, model=audited(1)) as padserve,
        ):
            stream, answered = cycle(Entrant(padserve, "model").requests()), 0
            while answered < options.requests:
                answered += sum(map(len, generate(padserve.port, [stream] * CLIENTS, 2).latencies))
            counts = {f"trials and audits {result}": audits(padserve, result) for result in ("passed", "failed")}
            drifts = int(padserve.metric("padserve_gateway_drift"))
            rows.append({"model in": dtype, "requests": answered, **counts, "drift": drifts})
    show("A small transformer under a right file", rows)


def audit(options: Namespace) -> None:
    """The default costs less than rounds differ by, so a second gateway with no proof shows how much that is."""
    settings = {"no proof": 0, "no proof, again": 0, "every = 200": 200, "every = 1": 1}
    with upstream("gateway_upstream.py", options.model, "--max-batch-size", 64) as server, ExitStack() as stack:
        start = partial(gateway, server.url, prefix=PINNED)
        gateways = {label: stack.enter_context(start(model=audited(every))) for label, every in settings.items()}
        requests = Entrant(server, "model").requests()
        rates: dict[str, list[float]] = {label: [] for label in gateways}
        for _ in range(1 + options.short_rounds):
            for label, padserve in gateways.items():
                load = generate(padserve.port, [cycle(requests)] * CLIENTS, 1)
                rates[label].append(sum(map(len, load.latencies)) / load.seconds)
        rows = [
            {
                "gateway": label,
                "ratio": f"{statistics.median(a / b for a, b in zip(own[1:], rates['no proof'][1:], strict=True)):.3f}",
                "requests/s": statistics.median(own[1:]),
                "batches": int(gateways[label].metric("padserve_gateway_batch_rows_count")),
                "trials and audits": audits(gateways[label], "passed"),
            }
            for label, own in rates.items()
        ]
    show(f"The {options.model} upstream, {CLIENTS} at a time", rows)


def trim(options: Namespace) -> None:
    """Triton has a core to itself, and the gateway shares the load generator's."""
    with triton(prefix=PINNED) as server, gateway(server.url, minilm=probed(server)) as padserve:
        direct = Entrant(server, "minilm", ["embedding"], width=512)
        entrants = {"Triton directly": direct, "the gateway, with trim": direct._replace(server=padserve)}
        check(list(entrants.values()), tolerance=1e-5)
        show("MiniLM on one core, 32 clients that pad to 512", compare(entrants, 32, options.seconds, options.rounds))


def main() -> None:
    parts = {"drift": drift, "audit": audit, "trim": trim}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float16", "bfloat16"], help="for drift")
    parser.add_argument("--requests", type=int, default=100_000, help="for drift, in each dtype")
    parser.add_argument("--model", choices=["simulated", "instant"], default="simulated", help="for audit")
    parser.add_argument("--short-rounds", type=int, default=30, help="for audit, of 1 s each")
    parser.add_argument("--seconds", type=float, default=5, help="for trim, of each round")
    parser.add_argument("--rounds", type=int, default=5, help="for trim, after one to warm up")
    options = parser.parse_args()
    print(processor())
    for name in options.parts:
        os.sched_setaffinity(0, CORES if name == "drift" else {LOAD_CORE})
        parts[name](options)


if __name__ == "__main__":
    main()
