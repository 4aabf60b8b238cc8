"""`padserve probe`."""

import math
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from padserve.cli.files import load_sample, saved_whole
from padserve.errors import PadError

if TYPE_CHECKING:
    from padserve.probe.probing import Options

_FILE_NAME = re.compile(r"(?!pad$)\w[\w.+ -]{0,200}")
"""Names from a server's index that can be a file's. `pad` is the built-in model's."""


@click.command()
@click.argument("url")
@click.argument("model", required=False)
@click.argument("samples", metavar="[SAMPLE.npz...]", nargs=-1, type=click.Path(path_type=Path))
@click.option("--all", "is_for_all", is_flag=True, help="Probe every model in the server's index. It needs --out.")
@click.option(
    "--out", type=click.Path(path_type=Path), help="The file, in place of standard output. With --all, the folder."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, math.inf, max_open=True),
    help="The largest difference that passes.  [default: 0.02, and 0.05 for bfloat16]",
)
@click.option("--trim", is_flag=True, help="Also cut off the padding that clients add, and try that too.")
@click.option(
    "--ignore-parameter", metavar="NAME", multiple=True, help="A reply's parameter that a batch's clients do not get."
)
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the server's key.")
@click.option("--ca-file", type=click.Path(resolve_path=True), help="Certificates to trust, in place of the system's.")
def probe(
    url: str,
    model: str | None,
    samples: tuple[Path, ...],
    is_for_all: bool,
    out: Path | None,
    tolerance: float | None,
    trim: bool,
    ignore_parameter: tuple[str, ...],
    api_key_env: str | None,
    ca_file: str | None,
) -> None:
    """Work out a model's gateway file, by trial against its server.

    It sends at most 500 small requests, one at a time, and writes the file only once padded batches give the answers
    that the requests get alone. Otherwise it says why not, and exits with 1. Inputs are made up, unless samples are
    given: each holds one request's inputs by name, as numpy.savez writes them.

    \b
    Examples:
      padserve probe http://localhost:8000 minilm --out models/minilm.toml
      padserve probe http://localhost:8000 --all --out models
    """
    from padserve.gateway.tables import UpstreamTable
    from padserve.probe import probing

    if tolerance is not None and math.isnan(tolerance):
        raise click.BadParameter("must be a number", param_hint="--tolerance")
    if is_for_all == (model is not None) or (is_for_all and not out):
        raise click.UsageError("give either a MODEL, or --all with --out DIR")
    if out and out.exists() and out.is_dir() != is_for_all:
        raise click.BadParameter(f"must be a {'folder' if is_for_all else 'file'}", param_hint="--out")
    given = {"model": model, "api_key_env": api_key_env, "ca_file": ca_file}
    keys = {key: value for key, value in given.items() if value is not None}
    [server] = UpstreamTable.parse({"url": url, **keys}).url
    upstream, options = {"default_url": server, **keys}, probing.Options(tolerance, trim, ignore_parameter)
    if out and is_for_all:
        _probe_all(upstream, options, out)
        return
    loaded = {str(path): load_sample(path) for path in samples}
    text = probing.probe(upstream, loaded, options, partial(click.echo, err=True)).text
    if out:
        _write(out, text)
        click.echo(f"wrote {out}", err=True)
    else:
        click.echo(text.encode(), nl=False)


def _probe_all(upstream: dict[str, Any], options: "Options", folder: Path) -> None:
    """Prints one line for each model."""
    from padserve.probe import probing
    from padserve.probe.subject import ProbeError, Subject

    with Subject(upstream, click.echo) as server:
        names = server.list_models()
    written = 0
    for name in names:
        try:
            if not _FILE_NAME.fullmatch(name):
                raise ProbeError("its name cannot be a file's, so probe it on its own, with --out FILE")
            report = probing.probe(upstream | {"model": name}, {}, options, lambda progress: None)
            if report.rows == 1:
                raise ProbeError("it takes only one row at a time")
        except PadError as error:
            line = f"{name}: no file: {error.message}"
        else:
            _write(path := folder / f"{name}.toml", report.text)
            line, written = f"{name}: wrote {path}; {report.gain}", written + 1
        click.echo("".join(each if each.isprintable() else " " for each in line))
    if not written:
        raise click.ClickException("no file was written" if names else "the server's index lists no model")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with saved_whole(path) as file:
        file.write(text.encode())
