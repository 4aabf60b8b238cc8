"""The clients' `letterbox`: one request for each picture."""

from typing import Any, Never

import numpy as np

from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import to_pixels
from padserve.api.keywords import named_arguments, take, take_options
from padserve.api.letterboxing import split_pictures
from padserve.api.types import Axes, DTypeName, File, PerChannel, Pictures, Pixels, QuantizationLike
from padserve.client.calls import Call, Calls, read_array, send_tensor
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array
from padserve.core.letterbox import ONE_RGB_PIXEL, LetterboxFields, Picture, check_same_channels
from padserve.core.placement import Placement
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import PLACEHOLDER, Content

_Boxed = tuple[Array, Placement]


def letterbox(
    picture: Pixels | File | Pictures,
    size: Axes | None = None,
    *,
    upscale: bool | None = None,
    multiple: Axes | None = None,
    align: str | None = None,
    pad_value: PerChannel | None = None,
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
    fields = named_arguments(locals(), but=("picture", "out"))
    chosen = take_options(fields).to_json().get("backend")
    document = {"backend": chosen, **take(fields, "model"), **LetterboxFields.parse(fields).to_json()}
    given, is_batch = split_pictures(picture)
    names = [f"picture.{index}" for index in range(len(given))] if is_batch else ["picture"]
    sources, pictures = zip(*map(_source, given, names), strict=True)
    check_same_channels(pictures)

    def calls(**more: Any) -> list[Call[_Boxed]]:
        return [_call(document | more | source, content) for source, content in sources]

    def join(results: list[_Boxed]) -> Any:
        arrays, placements = map(list, zip(*results, strict=True))
        canvases = np.array([placement.canvas for _, placement in results])
        if (canvases != canvases[0]).any():  # With `multiple`, the largest picture's canvas is everyone's.
            return Calls(calls(min_size=canvases.max(axis=0).tolist()), join)
        result = np.stack(arrays) if is_batch else arrays[0]
        if out is not None:
            HOST.check_out(out, Descriptor(result.dtype.name, result.shape))
            out[...], result = result, out
        return result, placements if is_batch else placements[0]

    return Calls(calls(), join)


def _source(picture: Any, field: str) -> tuple[tuple[dict[str, Any], Content], Picture]:
    if isinstance(picture, bytes | bytearray | memoryview):
        content = Content(memoryview(picture).cast("B"), DTYPES["uint8"], as_list=False)
        return ({"image": PLACEHOLDER}, content), ONE_RGB_PIXEL
    pixels = to_pixels(picture, field)
    described = Picture.of(pixels.dtype, pixels.shape, field)
    tensor, content = send_tensor(pixels, None, None)
    return ({"tensor": tensor}, content), described


def _call(document: dict[str, Any], content: Content) -> Call[_Boxed]:
    parts = MSGPACK.assemble(MSGPACK.frame(document), [content])
    return Call("/v1/letterbox", parts, lambda reply: (read_array(reply["tensor"]), Placement.from_json(reply)))
