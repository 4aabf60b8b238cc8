"""`padserve letterbox`."""

import json
from pathlib import Path
from typing import Any

import click

from padserve.cli.files import saved_whole
from padserve.cli.options import local_model, local_or_remote, options
from padserve.errors import InvalidRequest, PadError

_FLAGS = [
    ("size", "H,W", "The canvas: height and width, or one number for both."),
    ("format", "NAME", "Of pixels: packed, planar, nv12, nv21, i420, yuyv or uyvy. [packed]"),
    ("shape", "LIST", "IN is bare pixels of this shape, such as 1080,1280 for an NV12 frame of 720 rows."),
    ("visible", "H,W", "The picture is the top left of IN; the rest is a camera's stride and aligned height."),
    ("matrix", "NAME", "For YUV: bt601 or bt709. [bt601]"),
    ("full-range", "true", "For YUV whose levels run from 0 to 255."),
    ("regions", "ROWS", "Boxes to take, as 'x0,y0,x1,y1;...'. OUT is then a batch, in a .npy file."),
    ("resize", "NAME", "contain, stretch or cover. [contain]"),
    ("interpolation", "NAME", "linear, nearest, cubic or lanczos. [linear]"),
    ("antialias", "true", "Resample as Pillow does, which cubic and lanczos always do."),
    ("upscale", "true", "With false, a small picture is only padded. [true]"),
    ("short-side", "N", "In place of --resize, scale the shorter side to this."),
    ("long-side", "N", "Scale the longer side to this; with --short-side, to no more than this."),
    ("scaled", "H,W", "In place of those, stretch the picture to this."),
    ("multiple", "N", "Shrink the canvas to the scaled picture, rounded up to this."),
    ("align", "SIDE", "Where the picture sits: start, end, center or center_even. [center]"),
    ("pad-value", "LIST", "A level from 0 to 255, or one for each channel. [0]"),
    ("real-pad-value", "LIST", "In its place, the border's value after mean and std."),
    ("background", "LIST", "A level, or red, green and blue, to lay a file's transparency over."),
    ("reverse-channels", "true", "Swap the first and third channels."),
    ("layout", "NAME", "hwc or chw. [hwc]"),
    ("dtype", "NAME", "uint8, float32 or float16; or int8 or uint8 with --scale. [uint8]"),
    ("mean", "LIST", "The value is (level / 255 - mean) / std; with a mean above 1, (level - mean) / std. [0]"),
    ("std", "LIST", "[1]"),
    ("scale", "NUMBER", "The output's quantization."),
    ("zero-point", "NUMBER", ""),
    ("draft", "true", "Let a large JPEG be decoded at a reduced size, which is faster."),
    ("return-mask", "true", "Also save NAME.mask.npy beside OUT, which is true on the picture."),
    ("model", "NAME", "A named letterbox model, of the server or of --models."),
    ("backend", "NAME", "One of those that `padserve devices` lists. [auto]"),
]
_PICTURES = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


@click.command(params=options(_FLAGS))
@click.option("--preprocessor", metavar="PATH", help="Take the fields from a Hugging Face model's folder or config.")
@click.argument("source", metavar="IN", type=click.Path(path_type=Path))
@click.argument("target", metavar="OUT", type=click.Path(path_type=Path))
def letterbox(
    source: Path,
    target: Path,
    preprocessor: str | None,
    url: str | None,
    api_key: str | None,
    models: Path | None,
    **flags: str | None,
) -> None:
    """Scale and pad a picture to a model's input, and print where it lies.

    IN is a JPEG, PNG, WebP or .npy file, or bare pixels. OUT is such a file too, by its extension.

    \b
    Examples:
      padserve letterbox photo.jpg box.png --size 640 --pad-value 114
      padserve letterbox photo.jpg input.npy --size 640 --layout chw --dtype float32
      padserve letterbox photo.jpg input.npy --preprocessor resnet-50/
      padserve letterbox frame.yuv box.png --size 640 --format nv12 --shape 1080,1280
    """
    import padserve
    from padserve.formats.query import LETTERBOX_QUERY_FIELDS, read_query
    from padserve.models.kinds import LetterboxModel

    if target.suffix.lower() not in (*_PICTURES, ".npy"):
        raise InvalidRequest(f"{target} must end in {', '.join(_PICTURES)} or .npy")
    fields = read_query(((name, text) for name, text in flags.items() if text is not None), LETTERBOX_QUERY_FIELDS)
    if "regions" in fields and target.suffix.lower() != ".npy":
        raise InvalidRequest(f"regions give a batch, so {target} must end in .npy", "regions")
    shape = fields.pop("shape", None)
    if preprocessor is not None:
        fields = padserve.preprocessor(preprocessor) | fields
    if url is None and "model" in fields:
        table = local_model(models, fields.pop("model"), LetterboxModel).letterbox.to_json()
        for key in sorted(fields.keys() - {"backend", "regions", "return_mask"}):
            raise InvalidRequest(f"give model or {key}, not both")
        fields = table | fields
    try:
        with local_or_remote(url, api_key) as runner:
            format = fields.get("format", "").strip().lower()
            if shape is not None and not format and "model" in fields:  # Only the server knows its model's format.
                tables = {entry["name"]: entry.get("letterbox", {}) for entry in runner.models()}
                format = tables.get(fields["model"], {}).get("format", "")
            result, placed, *masks = runner.letterbox(_read(source, shape, format), fields.pop("size", None), **fields)
    except PadError as error:
        raise (error.within(str(source)) if error.field in ("picture", "image") else error) from None
    _save(result, placed, target)
    for mask in masks:
        _save(mask, placed, target.with_suffix(".mask.npy"))
    click.echo(json.dumps([each.to_json() for each in placed] if isinstance(placed, list) else placed.to_json()))


def _read(source: Path, shape: list[int] | None, format: str) -> Any:
    from padserve.core.frames import check_chroma_rows, is_stack
    from padserve.formats.npy import NPY_MAGIC, NpyPayload
    from padserve.formats.payloads import BytesPayload
    from padserve.formats.schemas.requests import Tensor

    data = source.read_bytes()
    if shape is not None:
        tensor = Tensor.parse({"dtype": "uint8", "shape": shape, "data": BytesPayload(memoryview(data))})
        check_chroma_rows(format, tensor.shape, len(data))
        pixels = tensor.array("picture")
    elif data.startswith(NPY_MAGIC):
        pixels = NpyPayload(memoryview(data)).array()
    else:
        return data
    if pixels.ndim > 3 or is_stack(format, pixels):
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
