"""`padserve verify`."""

import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from padserve.cli.options import API_KEY
from padserve.errors import InvalidRequest, PadError

if TYPE_CHECKING:
    from padserve.core.dtypes import Array

_Tensors = Mapping[str, "Array"]
_ROUNDS = 3
"""Of all the samples at once. Which of them share a batch is partly chance."""


@click.command(params=[API_KEY])
@click.argument("name")
@click.argument("samples", metavar="SAMPLE.npz...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The running server.")
@click.option("--tolerance", default=1e-4, show_default=True, type=click.FloatRange(0), help="The largest that passes.")
def verify(name: str, samples: tuple[Path, ...], url: str, tolerance: float, api_key: str | None) -> None:
    """Check that a gateway model answers the same alone and in a batch.

    Each sample holds one request's inputs by name, as numpy.savez writes them. Give several, of different lengths.
    Exits with 1 if an output differs by more than the tolerance.

    \b
    Example:
      padserve verify minilm short.npz medium.npz long.npz
    """
    import asyncio

    from tabulate import tabulate

    alone, together = asyncio.run(_ask(name, {path: _load(path) for path in samples}, url, api_key))
    worst = {
        output: max((_difference(alone[path].get(output), answer.get(output)), str(path)) for path, answer in together)
        for output in dict.fromkeys(output for outputs in alone.values() for output in outputs)
    }
    rows = [(output, f"{difference:.3g}", path if difference else "") for output, (difference, path) in worst.items()]
    click.echo(tabulate(rows, ["output", "largest difference", "in"], disable_numparse=True))
    if failed := [output for output, (difference, _) in worst.items() if not difference <= tolerance]:
        raise click.ClickException(
            f"past the tolerance of {tolerance:g}: {', '.join(failed)}. The answer depends on the rest of the batch; "
            "check the mask, the pad value and unpad in the model's file"
        )


def _load(path: Path) -> _Tensors:
    import numpy as np

    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened) as file:
            return dict(file)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidRequest(f"{path} is not a .npz file of plain arrays: {error}") from None


async def _ask(
    name: str, samples: Mapping[Path, _Tensors], url: str, api_key: str | None
) -> tuple[dict[Path, _Tensors], Sequence[tuple[Path, _Tensors]]]:
    import asyncio

    from padserve.client import AsyncClient

    async def ask(path: Path) -> tuple[Path, _Tensors]:
        try:
            return path, await client.infer(name, samples[path])
        except PadError as error:
            raise error.within(str(path)) from None

    async with AsyncClient(url, api_key, timeout=None) as client:
        alone = dict([await ask(path) for path in samples])
        # A single sample is given a copy of itself for company.
        paths = list(samples) * (2 if len(samples) == 1 else 1)
        return alone, [answer for _ in range(_ROUNDS) for answer in await asyncio.gather(*map(ask, paths))]


def _difference(first: "Array | None", second: "Array | None") -> float:
    """Infinite for another shape, other text, or a NaN on one side alone."""
    import numpy as np

    if first is None or second is None or first.shape != second.shape:
        return math.inf
    differs = (first != second) & ((first == first) | (second == second))
    if first.dtype.hasobject:
        return math.inf if differs.any() else 0.0
    wide = object if first.dtype.kind in "iu" else np.complex128
    gaps = np.abs(first[differs].astype(wide) - second[differs].astype(wide)).astype(float)
    return float(np.where(np.isnan(gaps), math.inf, gaps).max(initial=0))
