"""`padserve probe`."""

import math
from functools import partial
from pathlib import Path

import click

from padserve.cli.files import saved_whole
from padserve.cli.samples import load_sample


@click.command()
@click.argument("url")
@click.argument("model")
@click.argument("samples", metavar="[SAMPLE.npz...]", nargs=-1, type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path, dir_okay=False), help="The file, in place of standard output.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, math.inf, max_open=True),
    default=0.02,
    show_default=True,
    help="The largest difference that passes, over an output's largest magnitude.",
)
@click.option("--trim", is_flag=True, help="Also cut off the padding that clients add, and prove that too.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the server's key.")
@click.option("--ca-file", type=click.Path(resolve_path=True), help="Certificates to trust, in place of the system's.")
def probe(
    url: str,
    model: str,
    samples: tuple[Path, ...],
    out: Path | None,
    tolerance: float,
    trim: bool,
    api_key_env: str | None,
    ca_file: str | None,
) -> None:
    """Work out a model's gateway file, by trial against its server.

    It sends at most 500 small requests, one at a time, and writes the file only once padded batches give the answers
    that the requests get alone. Otherwise it says why not, and exits with 1. Inputs are made up, unless samples are
    given: each holds one request's inputs by name, as numpy.savez writes them.

    \b
    Example:
      padserve probe http://localhost:8000 minilm --out models/minilm.toml
    """
    from padserve.gateway.tables import UpstreamTable
    from padserve.probe.probing import probe as find_file

    if math.isnan(tolerance):
        raise click.BadParameter("must be a number", param_hint="--tolerance")
    given = {"url": url, "model": model, "api_key_env": api_key_env, "ca_file": ca_file}
    upstream = {key: value for key, value in given.items() if value is not None}
    [upstream["url"]] = UpstreamTable.parse(upstream).url
    loaded = {str(path): load_sample(path) for path in samples}
    text = find_file(upstream, loaded, tolerance, trim, partial(click.echo, err=True))
    if out is None:
        click.echo(text.encode(), nl=False)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    with saved_whole(out) as file:
        file.write(text.encode())
    click.echo(f"wrote {out}", err=True)
