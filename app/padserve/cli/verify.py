"""`padserve verify`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import click

from padserve.cli.files import load_sample
from padserve.cli.options import API_KEY
from padserve.errors import PadError


class _Finding(NamedTuple):
    """How one output differs in one comparison. The fields are in an order that makes `max` give the worst."""

    has_failed: bool
    absolute: float
    relative: float
    mismatch: str
    where: str


@click.command(params=[API_KEY])
@click.argument("name")
@click.argument("samples", metavar="SAMPLE.npz...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The running server.")
@click.option("--tolerance", type=click.FloatRange(0), help="The largest absolute difference that passes.")
@click.option("--relative", type=click.FloatRange(0), help="The largest difference that passes, as the gateway has it.")
def verify(
    name: str, samples: tuple[Path, ...], url: str, tolerance: float | None, relative: float | None, api_key: str | None
) -> None:
    """Check that padding does not change a gateway model's answers.

    Each sample holds one request's inputs by name, as numpy.savez writes them. The upstream's own answer to it is
    compared with the gateway's from batches that pad it, by up to half its length. With neither bound, an output passes
    within the gateway's default tolerance: 0.02, and 0.05 for bfloat16. Exits with 1 if one fails, or if nothing could
    be compared.

    \b
    Example:
      padserve verify minilm sentence.npz
    """
    from tabulate import tabulate

    def passes(found: Mapping[str, Any]) -> bool:
        bounds = {"absolute": tolerance, "relative": relative}
        if tolerance is None and relative is None:
            bounds["relative"] = found["default_tolerance"]
        return all(bound is None or found[measure] <= bound for measure, bound in bounds.items())

    worst: dict[str, _Finding] = {}
    faults, notes = [], []
    for path, report in _ask(name, samples, url, api_key):
        notes += [f"{path}{'' if report['comparisons'] else ' was not compared'}: {note}" for note in report["notes"]]
        for comparison in report["comparisons"]:
            where = f"{path}, {_padding(comparison)}"
            if comparison.get("fault"):
                faults.append(f"{comparison['fault']} ({where})")
            for output, found in comparison["outputs"].items():
                has_failed = bool(found["mismatch"]) or not passes(found)
                finding = _Finding(has_failed, found["absolute"], found["relative"], found["mismatch"] or "", where)
                worst[output] = max(finding, worst.get(output, finding))

    if worst:
        rows = [_row(output, finding) for output, finding in worst.items()]
        click.echo(tabulate(rows, ["output", "largest difference", "relative", "where"], disable_numparse=True))
    for note in notes:
        click.echo(note)
    failures = [_failure(output, finding) for output, finding in worst.items() if finding.has_failed]
    if failures or faults:
        raise click.ClickException("\n  ".join([f"padding changes the answers of {name}", *failures, *faults[:1]]))
    if not worst:
        raise click.ClickException("nothing was compared, so nothing is proven")


def _ask(name: str, samples: tuple[Path, ...], url: str, api_key: str | None) -> Iterator[tuple[Path, Any]]:
    from padserve.client import Client
    from padserve.client.infer_call import verify as verify_call

    loaded = {path: load_sample(path) for path in samples}
    with Client(url, api_key, timeout=None) as client:
        for path, inputs in loaded.items():
            try:
                yield path, client._send(verify_call(name, inputs))
            except PadError as error:
                raise error.within(str(path)) from None


def _padding(comparison: Mapping[str, Any]) -> str:
    def spell(lengths: Mapping[str, list[int]]) -> str:
        return " and ".join(dict.fromkeys("x".join(map(str, each)) for each in lengths.values()))

    if not comparison["lengths"]:
        return "beside another row"
    return f"{spell(comparison['lengths'])} long, in a batch of {spell(comparison['padded'])}"


def _row(output: str, finding: _Finding) -> list[str]:
    return [
        output,
        f"{finding.absolute:.3g}",
        *([f"{finding.relative:.3g}", finding.where] if finding.absolute else []),
    ]


def _failure(output: str, finding: _Finding) -> str:
    if finding.mismatch:
        return f"{output} has another shape: {finding.mismatch} ({finding.where})"
    if output.startswith("parameters."):
        return f"the reply's {output} differs ({finding.where}); [batch] ignore_parameters keeps it from clients"
    size = "" if finding.relative == float("inf") else f", a relative difference of {finding.relative:.3g}"
    return f"{output} differs by {finding.absolute:.3g}{size} ({finding.where})"
