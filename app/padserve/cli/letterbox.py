"""`padserve letterbox`."""

import json
from pathlib import Path
from typing import Any

import click

from padserve.cli.files import saved_whole
from padserve.cli.options import local_model, options
from padserve.errors import InvalidRequest, PadError

_FLAGS = [
    ("size", "H,W", "The canvas: height and width, or one number for both."),
    ("upscale", "true", "With false, a small picture is only padded. [true]"),
    ("multiple", "N", "Shrink the canvas to the scaled picture, rounded up to this."),
    ("align", "SIDE", "Where the picture sits: start, end or center. [center]"),
    ("pad-value", "LIST", "A level from 0 to 255, or one for each channel. [0]"),
    ("reverse-channels", "true", "Swap the first and third channels."),
    ("layout", "NAME", "hwc or chw. [hwc]"),
    ("dtype", "NAME", "uint8, float32 or float16; or int8 or uint8 with --scale. [uint8]"),
    ("mean", "LIST", "The value is (level / 255 - mean) / std. [0]"),
    ("std", "LIST", "[1]"),
    ("scale", "NUMBER", "The output's quantization."),
    ("zero-point", "NUMBER", ""),
    ("draft", "true", "Let a large JPEG be decoded at a reduced size, which is faster."),
    ("model", "NAME", "A named letterbox model, of the server or of --models."),
    ("backend", "NAME", "One of those that `padserve devices` lists. [auto]"),
]
_PICTURES = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


@click.command(params=options(_FLAGS))
@click.argument("source", metavar="IN", type=click.Path(path_type=Path))
@click.argument("target", metavar="OUT", type=click.Path(path_type=Path))
def letterbox(
    source: Path, target: Path, url: str | None, api_key: str | None, models: Path | None, **flags: str | None
) -> None:
    """Scale and pad a picture to a model's input, and print where it lies.

    IN is a JPEG, PNG, WebP or .npy file. OUT is one too, by its extension.

    \b
    Examples:
      padserve letterbox photo.jpg box.png --size 640 --pad-value 114
      padserve letterbox photo.jpg input.npy --size 640 --layout chw --dtype float32
    """
    import padserve
    from padserve.formats.query import LETTERBOX_QUERY_FIELDS, read_query
    from padserve.models.kinds import LetterboxModel

    if target.suffix.lower() not in (*_PICTURES, ".npy"):
        raise InvalidRequest(f"{target} must end in {', '.join(_PICTURES)} or .npy")
    fields = read_query(((name, text) for name, text in flags.items() if text is not None), LETTERBOX_QUERY_FIELDS)
    if url is None and "model" in fields:
        table = local_model(models, fields.pop("model"), LetterboxModel).letterbox.to_json()
        for key in sorted(fields.keys() - {"backend"}):
            raise InvalidRequest(f"give model or {key}, not both")
        fields = table | fields
    try:
        if url is None:
            result, placed = padserve.letterbox(_read(source), fields.pop("size", None), **fields)
        else:
            with padserve.Client(url, api_key=api_key) as client:
                result, placed = client.letterbox(_read(source), **fields)
    except PadError as error:
        raise (error.within(str(source)) if error.field in ("picture", "image") else error) from None
    _save(result, placed, target)
    click.echo(json.dumps(placed.to_json()))


def _read(source: Path) -> Any:
    from padserve.formats.npy import NpyPayload

    data = source.read_bytes()
    if not data.startswith(b"\x93NUMPY"):
        return data
    if (pixels := NpyPayload(memoryview(data)).array()).ndim > 3:
        raise InvalidRequest(f"it has shape {list(pixels.shape)}, and must be one picture", "picture")
    return pixels


def _save(result: Any, placed: Any, target: Path) -> None:
    import numpy as np

    from padserve.formats.pictures import encode_picture

    kind = _PICTURES.get(target.suffix.lower())
    if kind and (result.dtype != np.uint8 or list(result.shape[:2]) != placed.canvas or result.shape[2:] > (4,)):
        raise InvalidRequest(f"a picture holds uint8 in layout hwc; save this {result.dtype} output as .npy")
    if not kind and result.dtype.isbuiltin != 1:
        raise InvalidRequest(f"a .npy file cannot hold {result.dtype}")
    with saved_whole(target) as file:
        if kind:
            file.write(encode_picture(result, kind))
        else:
            np.save(file, result, allow_pickle=False)
