"""The gateway against calling its upstream directly, on sentences of natural lengths. Linux only."""

import argparse
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from gateway_models import MOST_TOKENS
from gateway_traffic import Entrant, check, compare
from servers import LOAD_CORE, PINNED, SERVER_CORE
from timing import HERE, processor, show

from tools.launcher import Process, free_port
from tools.upstreams import MINILM, gateway, triton

OTHER_CORES = os.sched_getaffinity(0) - {SERVER_CORE, LOAD_CORE} or {LOAD_CORE}
MODEL_FILE = (HERE / "gateway.toml").read_text()


@contextmanager
def gateways_before(
    direct: Entrant, options: Namespace, model_file: str = MODEL_FILE, prefix: Sequence[object] = PINNED
) -> Iterator[dict[str, Entrant]]:
    """One with the default [batch], and one for each of `--max-sizes`."""
    tables = {"gateway": ""} | {f"gateway, max_size {n}": f"\n[batch]\nmax_size = {n}\n" for n in options.max_sizes}
    with ExitStack() as stack:
        start = partial(gateway, direct.server.url, prefix=prefix)
        servers = {label: start(**{direct.model: model_file + table}) for label, table in tables.items()}
        if options.against:
            servers["other gateway"] = start(python=options.against, **{direct.model: model_file})
        yield {label: direct._replace(server=stack.enter_context(server)) for label, server in servers.items()}


def report(title: str, entrants: dict[str, Entrant], clients: int, options: Namespace, tolerance: float = 0) -> None:
    check(list(entrants.values()), tolerance)
    show(f"{title}, {clients} at a time", compare(entrants, clients, options.seconds, options.rounds))


def small_server(model: str) -> Process:
    port, pinned = free_port(), ("taskset", "-c", ",".join(map(str, OTHER_CORES)))
    return Process([*pinned, sys.executable, HERE / "gateway_upstream.py", model, port], port, ready_path="/v2")


def mock(model: str, crowds: Sequence[int], options: Namespace) -> None:
    with small_server(model) as server, gateways_before(direct := Entrant(server, "model"), options) as gateways:
        for clients in crowds:
            report(f"The {model} upstream", {"direct": direct, **gateways}, clients, options)


def minilm(options: Namespace) -> None:
    """Triton has a core to itself, and the gateway shares the load generator's."""
    with (
        triton(prefix=PINNED) as server,
        gateways_before(direct := Entrant(server, "minilm", ["embedding"]), options, MINILM, prefix=()) as gateways,
    ):
        report("MiniLM on one core behind Triton", {"direct": direct, **gateways}, 32, options, tolerance=1e-5)


def bert(model: str, options: Namespace) -> None:
    with small_server(model) as server, gateways_before(direct := Entrant(server, "model"), options) as gateways:
        batcher = Entrant(server, "batcher", width=MOST_TOKENS)
        entrants = {"direct": direct, f"batcher, padded to {MOST_TOKENS}": batcher, **gateways}
        # In float16, an activation of about 1 moves by a hundredth with the kernel that its shape selects.
        report(f"{model} in PyTorch", entrants, 256, options, tolerance=0.05)


UPSTREAMS = {
    "instant": partial(mock, "instant", [128, 1]),
    "simulated": partial(mock, "simulated", [128]),
    "minilm": minilm,
    "bert": partial(bert, "bert"),
    "tiny-bert": partial(bert, "tiny-bert"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--upstreams",
        nargs="+",
        choices=UPSTREAMS,
        default=["instant", "simulated", "minilm"],
        help="bert needs PyTorch, transformers and a CUDA device; tiny-bert tries the same steps on the CPU",
    )
    parser.add_argument("--max-sizes", nargs="+", type=int, default=[], help="more gateways, with these for max_size")
    parser.add_argument("--against", metavar="PYTHON", help="also the gateway that this Python has installed")
    parser.add_argument("--seconds", type=float, default=3, help="of each round")
    parser.add_argument("--rounds", type=int, default=5, help="after one to warm up")
    options = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CORE})
    print(processor())
    for name in options.upstreams:
        UPSTREAMS[name](options)


if __name__ == "__main__":
    main()
