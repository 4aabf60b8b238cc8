"""The clients' `letterbox`: one request for each picture."""

from typing import Any, NamedTuple, Never

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import to_pixels
from padserve.api.keywords import named_arguments, take, take_options
from padserve.api.letterboxing import image_colours, regions_on_host, split_pictures
from padserve.api.types import Axes, DTypeName, OnePicture, PerChannel, Pictures, QuantizationLike
from padserve.api.warning import warn
from padserve.client.calls import Call, Calls, read_array, send_tensor
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array
from padserve.core.frames import MAX_CHANNELS, ONE_RGB_PIXEL, Picture, Planes, check_same_channels, check_takes_files
from padserve.core.letterbox import LetterboxFields
from padserve.core.placement import Placement
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import PLACEHOLDER, Content
from padserve.formats.pictures import encode_picture

_Boxed = tuple[Array, list[Placement]]


class _Source(NamedTuple):
    fields: dict[str, Any]
    content: Content
    picture: Picture


def letterbox(
    picture: OnePicture | Pictures,
    size: Axes | None = None,
    *,
    format: str | None = None,
    matrix: str | None = None,
    full_range: bool | None = None,
    regions: ArrayLike | None = None,
    resize: str | None = None,
    interpolation: str | None = None,
    upscale: bool | None = None,
    multiple: Axes | None = None,
    align: str | None = None,
    pad_value: PerChannel | None = None,
    real_pad_value: PerChannel | None = None,
    background: PerChannel | None = None,
    reverse_channels: bool | None = None,
    layout: str | None = None,
    dtype: DTypeName | None = None,
    quantization: QuantizationLike | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    draft: bool | None = None,
    model: str | None = None,
    backend: str | None = None,
    threads: int | None = None,
    out: Array | None = None,
    **unknown: Never,
) -> Calls[tuple[Array, Placement | list[Placement]]]:
    """As `padserve.letterbox`; `model=` names one of the server's models in place of the fields."""
    fields = named_arguments(locals(), but=("picture", "regions", "out"))
    document = {"backend": take_options(fields).to_json().get("backend"), **take(fields, "model")}
    letterbox = LetterboxFields.parse(fields)
    if doubt := letterbox.doubt:
        warn(doubt)
    given, is_batch = split_pictures(picture, letterbox.format, regions)
    document |= letterbox.to_json() | ({} if regions is None else {"regions": regions_on_host(regions)})
    names = [f"picture.{index}" for index in range(len(given))] if is_batch else ["picture"]
    sources = [_source(each, name, letterbox, model) for each, name in zip(given, names, strict=True)]
    check_same_channels([source.picture for source in sources])

    def calls(**more: Any) -> list[Call[_Boxed]]:
        return [_call(document | more | source.fields, source.content) for source in sources]

    def join(results: list[_Boxed]) -> Any:
        placements = [placement for _, placed in results for placement in placed]
        canvases = np.array([placement.canvas for placement in placements])
        if (canvases != canvases[:1]).any():  # With `multiple`, the largest picture's canvas is everyone's.
            return Calls(calls(min_size=canvases.max(axis=0).tolist()), join)
        result = np.stack([array for array, _ in results]) if is_batch else results[0][0]
        if out is not None:
            HOST.check_out(out, Descriptor(result.dtype.name, result.shape))
            out[...], result = result, out
        return result, placements if is_batch or regions is not None else placements[0]

    return Calls(calls(), join)


def _source(picture: Any, field: str, letterbox: LetterboxFields, model: str | None) -> _Source:
    if (colours := image_colours(picture, letterbox, field)) is not None:
        # Transparency goes as a file, since only the server knows a model's background.
        picture = encode_picture(colours) if colours.shape[2] == 4 else colours
    if isinstance(picture, bytes | bytearray | memoryview):
        check_takes_files(letterbox.format, field)
        content = Content(memoryview(picture).cast("B"), DTYPES["uint8"], as_list=False)
        return _Source({"image": PLACEHOLDER}, content, ONE_RGB_PIXEL)
    if isinstance(picture, Planes):
        planes = [to_pixels(plane, field) for plane in picture.arrays]
        described = Picture.of_planes([(str(each.dtype), each.shape) for each in planes], field, letterbox.named_format)
        tensor, content = send_tensor(np.concatenate(planes, axis=None).reshape(described.shape), None, None)
        return _Source({"tensor": tensor, "format": described.format}, content, described)
    pixels, format = to_pixels(picture, field), letterbox.format
    if model is not None and not letterbox.named_format and pixels.ndim == 3 and pixels.shape[2] > MAX_CHANNELS:
        format = "planar"  # No other could take it. The server checks it against the model's.
    described = Picture.of(pixels.dtype, pixels.shape, field, format)
    tensor, content = send_tensor(pixels, None, None)
    return _Source({"tensor": tensor}, content, described)


def _call(document: dict[str, Any], content: Content) -> Call[_Boxed]:
    def read(reply: Any) -> _Boxed:
        return read_array(reply["tensor"]), list(map(Placement.from_json, reply.get("placements", [reply])))

    return Call("/v1/letterbox", MSGPACK.assemble(MSGPACK.frame(document), [content]), read)
