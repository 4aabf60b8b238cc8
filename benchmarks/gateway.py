"""The gateway against calling its upstream directly, on sentences of natural lengths. Linux only."""

import argparse
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from gateway_traffic import Entrant, check, cold_start, compare, compare_at
from servers import LOAD_CORE, PINNED, SERVER_CORE
from timing import HERE, processor, show

from tools.launcher import Process, Server, free_port
from tools.upstreams import MINILM, gateway, triton

OTHER_CORES = os.sched_getaffinity(0) - {SERVER_CORE, LOAD_CORE} or {LOAD_CORE}
MODEL_FILE = (HERE / "gateway.toml").read_text()


MAX_BATCH_SIZE = 256


@contextmanager
def gateways_before(
    direct: Entrant, options: Namespace, model_file: str = MODEL_FILE, prefix: Sequence[object] = PINNED
) -> Iterator[dict[str, Entrant]]:
    """With no [batch] table: this one, one for each of `--workers`, and that of `--against`."""
    start = partial(gateway, direct.server.url, **{direct.model: model_file})
    starts = {"gateway": partial(start, prefix=prefix)}
    starts |= {f"gateway, {count} workers": partial(start, "--workers", count) for count in options.workers}
    if options.against:
        starts["other gateway"] = partial(start, prefix=prefix, python=options.against)
    with ExitStack() as stack:
        yield {label: direct._replace(server=stack.enter_context(start())) for label, start in starts.items()}


def report(title: str, entrants: dict[str, Entrant], clients: int, options: Namespace, tolerance: float = 0) -> None:
    check(list(entrants.values()), tolerance)
    show(f"{title}, {clients} at a time", compare(entrants, clients, options.seconds, options.rounds))


def small_server(model: str, max_batch_size: int = MAX_BATCH_SIZE) -> Process:
    port, pinned = free_port(), ("taskset", "-c", ",".join(map(str, OTHER_CORES)))
    command = [*pinned, sys.executable, HERE / "gateway_upstream.py", model, port, "--max-batch-size", max_batch_size]
    return Process(command, port, ready_path="/v2")


def instant(options: Namespace) -> None:
    for limit, title in ((MAX_BATCH_SIZE, f"a max_batch_size of {MAX_BATCH_SIZE}"), (0, "no max_batch_size")):
        with small_server("instant", limit) as server, gateways_before(Entrant(server, "model"), options) as gateways:
            report(f"An instant upstream with {title}", dict(reversed(gateways.items())), 128, options)


def cost(options: Namespace) -> None:
    """The gateway's own CPU time for a request, beside the least that Python can do it in."""
    model_file = MODEL_FILE.partition("[outputs")[0]
    with small_server("embedder") as server, ExitStack() as stack:
        port, direct, entrants = free_port(), Entrant(server, "model", ["embedding"]), {}
        limit = Process([*PINNED, sys.executable, options.limit, port, server.port], port, ready_path=None)
        entrants["the limit"] = direct._replace(server=stack.enter_context(limit))
        for label, python in {"gateway": sys.executable, "other gateway": options.against}.items():
            if python:
                flags = ("--grpc-port", grpc_port := free_port())
                started = gateway(server.url, *flags, prefix=PINNED, python=python, model=model_file)
                entrants[label] = binary = direct._replace(server=stack.enter_context(started))
                entrants[f"{label}, JSON"] = binary._replace(is_json=True)
                entrants[f"{label}, gRPC"] = binary._replace(grpc_port=grpc_port)
                entrants[f"{label}, 200 rows a request"] = binary._replace(rows=200)
        check([direct, entrants["the limit"], entrants["gateway"]], tolerance=0)
        for clients in options.clients:
            rows = compare(entrants, clients, options.seconds, options.rounds, cpu_ratio=True)
            show(f"An instant upstream with 768 floats a row, {clients} at a time", rows)


def passing(options: Namespace) -> None:
    with small_server("instant") as server, Server("--upstream", server.url, prefix=PINNED) as padserve:
        entrants = {"direct": Entrant(server, "model"), "through padserve": Entrant(padserve, "model")}
        report("A model that passes through", entrants, 1, options)


def replicas(options: Namespace) -> None:
    """Two of the faster kind can do more than the gateway's one core, so the slower kind shows how work is shared."""
    start = partial(gateway, prefix=PINNED, model=MODEL_FILE)
    for model, title in (("simulated", "Simulated accelerators"), ("slow", "The same at a quarter of the speed")):
        with (
            small_server(model) as first,
            small_server(model) as second,
            start(first.url) as one,
            start([first.url, second.url]) as two,
        ):
            entrants = {"one replica": Entrant(one, "model"), "two replicas": Entrant(two, "model")}
            report(title, entrants, 512, options)


def minilm(options: Namespace) -> None:
    """Triton has a core to itself, and the gateway shares the load generator's."""
    with (
        triton(prefix=PINNED) as server,
        gateways_before(direct := Entrant(server, "minilm", ["embedding"]), options, MINILM, prefix=()) as gateways,
    ):
        report("MiniLM on one core behind Triton", {"direct": direct, **gateways}, 32, options, tolerance=1e-5)


def accelerator(model: str, options: Namespace) -> None:
    with small_server(model) as server, gateways_before(direct := Entrant(server, "model"), options) as gateways:
        print(f"{model}: {server.http.get('/ceiling').json()['rate']:,.0f} requests/s in sorted batches, with no wire")
        show(f"{model}, from a cold start", cold_start(gateways["gateway"], 256, seconds=6))
        batchers = {f"its batcher, {rows} rows": Entrant(server, f"sorted-{rows}") for rows in options.batcher_rows}
        for clients in options.clients:
            # In float16, an activation of about 1 moves by a hundredth with the kernel that its shape selects.
            entrants = ({"direct": direct} if options.direct else {}) | batchers | gateways
            report(model, entrants, clients, options, tolerance=0.05)
        lightly_loaded = dict([next(iter(batchers.items()))]) | gateways
        show(f"{model}, 500 requests a second", compare_at(lightly_loaded, 500, options.seconds, options.rounds))


UPSTREAMS = {
    "instant": instant,
    "cost": cost,
    "passing": passing,
    "replicas": replicas,
    "minilm": minilm,
    **{model: partial(accelerator, model) for model in ("simulated", "bert", "tiny-bert")},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--upstreams",
        nargs="+",
        choices=UPSTREAMS,
        default=["cost", "instant", "passing", "replicas", "simulated", "minilm"],
        help="bert needs PyTorch, transformers and a CUDA device; tiny-bert tries the same steps on the CPU",
    )
    parser.add_argument("--workers", nargs="+", type=int, default=[], help="more gateways, with so many processes")
    parser.add_argument("--clients", nargs="+", type=int, default=[256], help="for cost, and of an accelerator")
    parser.add_argument("--batcher-rows", nargs="+", type=int, default=[32, 64, 96, 128], help="of its own batcher")
    parser.add_argument("--direct", action=argparse.BooleanOptionalAction, default=True, help="call it unbatched too")
    parser.add_argument("--against", metavar="PYTHON", help="also the gateway that this Python has installed")
    parser.add_argument("--limit", metavar="PROGRAM", default=HERE / "gateway_limit.py", help="another bare gateway")
    parser.add_argument("--seconds", type=float, default=3, help="of each round")
    parser.add_argument("--rounds", type=int, default=5, help="after one to warm up")
    options = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CORE})
    print(processor())
    for name in options.upstreams:
        UPSTREAMS[name](options)


if __name__ == "__main__":
    main()
