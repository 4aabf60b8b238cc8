"""What the commands that run in process or on a server have in common."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import padserve
from padserve.errors import InvalidRequest

if TYPE_CHECKING:
    from padserve.models.kinds import Kind

API_KEY = click.Option(["--api-key"], envvar="PADSERVE_API_KEY", metavar="KEY", help="The server's key.")
_WHERE = [
    click.Option(["--url"], help="Run on this server, not in process."),
    API_KEY,
    click.Option(
        ["--models"], envvar="PADSERVE_MODELS", type=click.Path(path_type=Path), help="Where --model is, in process."
    ),
]


def options(flags: Iterable[tuple[str, str, str]]) -> list[click.Parameter]:
    """Each flag is a name, what it takes and its help. One that takes `true` may stand alone."""
    return [*(_option(*flag) for flag in flags), *_WHERE]


def _option(name: str, metavar: str, text: str) -> click.Option:
    alone: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if metavar == "true" else {}
    return click.Option([f"--{name}"], metavar="[true]" if alone else metavar, help=text, **alone)


def local_or_remote(url: str | None, api_key: str | None) -> AbstractContextManager[Any]:
    """A client for the URL, or else the module `padserve`, which has the same calls."""
    return nullcontext(padserve) if url is None else padserve.Client(url, api_key=api_key)


def local_model(directory: Path | None, name: str, kind: "type[Kind]") -> "Kind":
    from padserve.models.kinds import find_model
    from padserve.repository.folder import load_models

    if directory is None:
        raise InvalidRequest("--model needs --models DIR, or --url")
    return find_model(load_models(directory, has_upstream=True), name, kind)
