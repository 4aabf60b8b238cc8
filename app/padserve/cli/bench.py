"""`padserve bench`."""

import json
import sys
from typing import Any

import click

_SAME = (0, 0)
_WORKLOADS: dict[str, tuple[str, tuple[int, ...], list[tuple[int, int]], str]] = {
    "thumbnail": ("uint8", (1, 32, 32, 3), [_SAME, (1, 1), (1, 1), _SAME], "constant"),
    "letterbox": ("uint8", (1, 480, 640, 3), [_SAME, (80, 80), _SAME, _SAME], "constant"),
    "short rows": ("float32", (8, 64, 56, 56), [_SAME, _SAME, (1, 1), (1, 1)], "constant"),
    "tiny rows": ("float32", (32, 512, 7, 7), [_SAME, _SAME, (1, 1), (1, 1)], "constant"),
    "RGB to RGBA": ("uint8", (1, 720, 1280, 3), [_SAME, _SAME, _SAME, (0, 1)], "constant"),
    "reflect image": ("uint8", (1, 1080, 1920, 3), [_SAME, (16, 16), (16, 16), _SAME], "reflect"),
    "batch": ("float32", (8, 3, 512, 512), [_SAME, _SAME, (3, 3), (3, 3)], "constant"),
}
_SECONDS_EACH = 0.3


@click.command()
@click.option("--backend", "backends", multiple=True, metavar="NAME", help="Only this one; may be repeated. [all]")
@click.option("--threads", type=click.IntRange(1, 1024), help="For the cpu backend. [the CPUs on offer]")
@click.option("--iterations", type=click.IntRange(1), default=200, show_default=True, help="At most, for each figure.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def bench(backends: tuple[str, ...], threads: int | None, iterations: int, as_json: bool) -> None:
    """Time each backend on this machine, beside numpy.pad and a plain copy of the output.

    \b
    Examples:
      padserve bench
      padserve bench --backend cpu --threads 1 --json
    """
    from padserve.api.graph import Graph, PadLayer
    from padserve.api.keywords import BackendOptions
    from padserve.backends.names import REAL_BACKENDS
    from padserve.backends.registry import local_registry
    from padserve.backends.timing import Benchmark
    from padserve.errors import BackendUnavailable

    chosen = []
    for name in backends or REAL_BACKENDS:
        try:
            chosen.append(local_registry().choose(BackendOptions.parse({"backend": name}).backend, 0, threads))
        except BackendUnavailable as error:
            if backends:
                raise
            click.echo(f"{name} is left out: {error.message}", err=True)
    rows = []
    with click.progressbar(_WORKLOADS, label="Timing", item_show_func=lambda name: name, file=sys.stderr) as names:
        for name in names:
            dtype, shape, paddings, mode = _WORKLOADS[name]
            benchmark = Benchmark(
                Graph([PadLayer(paddings, mode=mode)]).plan(shape, dtype).plans[0], iterations, _SECONDS_EACH
            )
            about = {"workload": name, "dtype": dtype, "shape": shape, "paddings": paddings, "mode": mode}
            peers = {"numpy_ms": 1e3 * benchmark.numpy.median, "copy_ms": 1e3 * benchmark.time_copy().median}
            rows.append({**about, **peers, "results": [benchmark.result(backend) for backend in chosen]})
    click.echo(json.dumps({"workloads": rows}, indent=2) if as_json else _table(rows))


def _table(rows: list[dict[str, Any]]) -> str:
    from tabulate import tabulate

    backends = rows[0]["results"]
    cells = [
        [
            row["workload"],
            f"{1e3 * row['copy_ms']:,.1f}",
            f"{1e3 * row['numpy_ms']:,.1f}",
            *(f"{1e3 * r['median_ms']:,.1f} ({r['speedup_vs_numpy']:.2f}x)" for r in row["results"]),
        ]
        for row in rows
    ]
    headers = ["microseconds (speed-up on NumPy)", "copy", "NumPy", *(result["backend"] for result in backends)]
    table = tabulate(cells, headers, colalign=["left", *["right"] * (len(headers) - 1)], disable_numparse=True)
    return "\n".join([table, "", *(f"{result['backend']}: {result['device']}" for result in backends)])
