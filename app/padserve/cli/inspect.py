"""`padserve inspect`."""

import json
from pathlib import Path
from typing import Any

import click


@click.command()
@click.argument("file", metavar="PATH", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print what /v1/inspect would reply.")
def inspect(file: Path, as_json: bool) -> None:
    """List the pad operators of a TFLite or ONNX model.

    For a Hugging Face model's folder or config, print the [letterbox] table that does what its processor does.

    \b
    Examples:
      padserve inspect detector.tflite
      padserve inspect model.onnx --json
      padserve inspect resnet-50/ > models/resnet.toml
    """
    from pydantic_core import to_json
    from tabulate import tabulate

    found = _inspect(file)
    if as_json:
        click.echo(to_json(found, indent=2, inf_nan_mode="strings"))
    elif "letterbox" in found:
        lines = [f"{key} = {json.dumps(value)}" for key, value in found["letterbox"].items()]
        click.echo("\n".join(["[letterbox]", *lines]))
    elif not found["operators"]:
        click.echo(f"{file} has no pad operators")
    else:
        headers = ["#", "op", "name", "dtype", "input", "output", "mode", "paddings", "value"]
        click.echo(tabulate(map(_row, enumerate(found["operators"])), headers, disable_numparse=True))


def _inspect(path: Path) -> dict[str, Any]:
    from padserve.errors import PadError
    from padserve.models.configs import preprocessor
    from padserve.models.inspection import inspect_model

    if path.is_dir() or path.suffix.lower() == ".json":
        return {"format": "preprocessor", "operators": [], "letterbox": preprocessor(path)}
    try:
        return inspect_model(path.read_bytes())
    except PadError as error:
        raise error.within(str(path)) from None


def _row(numbered: tuple[int, dict[str, Any]]) -> list[Any]:
    index, operator = numbered
    layer = operator["layer"] | dict.fromkeys(operator["runtime_inputs"], "at run time")
    amounts = str(layer.get("paddings")) + (f" on axes {layer['axes']}" if "axes" in layer else "")
    name = json.dumps(operator["name"] or "", ensure_ascii=False)[1:-1]  # no control character reaches the terminal
    shapes = [_shape(operator[side]["shape"]) for side in ("input", "output")]
    dtype = operator["input"]["dtype"] or "?"
    name = name if len(name) <= 40 else f"...{name[-37:]}"
    return [index, operator["op"], name, dtype, *shapes, layer.get("mode", "constant"), amounts, layer.get("pad_value")]


def _shape(shape: list[int | None] | None) -> str:
    return "?" if shape is None else "x".join("?" if length is None else str(length) for length in shape) or "scalar"
