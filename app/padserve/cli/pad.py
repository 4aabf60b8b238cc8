"""`padserve pad`."""

from pathlib import Path

import click

from padserve.cli.files import saved_whole
from padserve.cli.options import local_model, local_or_remote, options
from padserve.errors import PadError

_FLAGS = [
    ("paddings", "LIST", "Amounts, flat and in the dialect's order: 1,1,2,2. One number is for every side."),
    ("axes", "LIST", "The axes that the amounts or the fit speak of. [all]"),
    ("dialect", "NAME", "Whose conventions the amounts follow, such as torch or onnx. [numpy]"),
    ("mode", "NAME", "What fills the border, such as edge, reflect or wrap. [constant]"),
    ("pad-value", "NUMBER", "The stored number for the border. [the zero point, else 0]"),
    ("real-pad-value", "NUMBER", "A real number, to be quantized."),
    ("channel-values", "LIST", "A stored number for each channel."),
    ("channel-axis", "AXIS", "The axis of the channels. [-1]"),
    ("fit-shape", "LIST", "Pad up to these lengths; -1 leaves an axis as it is."),
    ("fit-min-shape", "LIST", "Pad up to at least these lengths."),
    ("fit-square", "true", "Give each of the axes the longest of their targets."),
    ("fit-multiple", "LIST", "Pad up to a multiple."),
    ("fit-remainder", "LIST", "With a multiple: the lengths are k * multiple + remainder."),
    ("fit-buckets", "LIST", "Pad up to the least of these lengths that holds the axis."),
    ("fit-max-shape", "LIST", "But no further than this."),
    ("fit-align", "SIDE", "Where the content sits: start, end or center. [start]"),
    ("fit-crop", "SIDE", "Which part of too long an axis to keep: start, end, center or true."),
    ("scale", "NUMBER", "The tensor's quantization."),
    ("zero-point", "NUMBER", ""),
    ("dtype", "NAME", "Must agree with the file."),
    ("shape", "LIST", "Must agree with the file."),
    ("model", "NAME", "A named model, of the server or of --models."),
    ("backend", "NAME", "One of those that `padserve devices` lists. [auto]"),
]


@click.command(params=options(_FLAGS))
@click.argument("source", metavar="IN.npy", type=click.Path(path_type=Path))
@click.argument("target", metavar="OUT.npy", type=click.Path(path_type=Path))
def pad(
    source: Path, target: Path, url: str | None, api_key: str | None, models: Path | None, **flags: str | None
) -> None:
    """Pad a .npy file.

    \b
    Examples:
      padserve pad in.npy out.npy --paddings 1,1,2,2 --mode reflect
      padserve pad photo.npy box.npy --fit-shape 640,640,-1 --fit-align center --pad-value 114
      padserve pad in.npy out.npy --paddings 1 --url http://127.0.0.1:8000
    """
    import numpy as np

    from padserve.formats.npy import NpyPayload
    from padserve.formats.query import parse_flat, read_query, to_document
    from padserve.formats.schemas.requests import ANY_TENSOR
    from padserve.models.kinds import LayersModel

    try:
        payload = NpyPayload(memoryview(source.read_bytes()))
    except PadError as error:
        raise error.within(str(source)) from None
    fields = read_query((name, text) for name, text in flags.items() if text is not None)
    request = parse_flat(to_document(fields, payload))
    if request.model is None:
        fields["quantization"] = request.tensor.resolve(None, ANY_TENSOR).quantization
    elif url is None:
        model = local_model(models, fields.pop("model"), LayersModel)
        fields["layers"] = model.layers
        fields["quantization"] = request.tensor.resolve(None, model.input).quantization
    else:
        fields["quantization"] = request.tensor.quantization
    with local_or_remote(url, api_key) as runner:
        result = runner.pad(payload.array(), **fields)
    with saved_whole(target) as file:
        np.save(file, result, allow_pickle=False)
