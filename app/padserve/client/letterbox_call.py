"""The clients' `letterbox`: one request for each picture."""

from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import is_from, to_pixels
from padserve.api.keywords import given, spelled_out, take, take_options
from padserve.api.letterboxing import read_picture, regions_on_host, split_pictures
from padserve.api.types import Axes, LetterboxKeywords, OnePicture, Pictures
from padserve.client.calls import Call, Calls, models, read_array, send_tensor
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array
from padserve.core.frames import MAX_CHANNELS, ONE_RGB_PIXEL, Picture, Planes, check_same_channels, check_takes_files
from padserve.core.letterbox import LetterboxFields
from padserve.core.placement import Placement
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import PLACEHOLDER, Content

_PLANAR = LetterboxFields.model_construct(format="planar")


class _Source(NamedTuple):
    fields: dict[str, Any]
    content: Content
    picture: Picture


@spelled_out
def letterbox(
    picture: OnePicture | Pictures,
    size: Axes | None = None,
    *,
    regions: ArrayLike | None = None,
    model: str | None = None,
    out: Array | None = None,
    return_mask: bool | None = None,
    **keywords: Unpack[LetterboxKeywords],
) -> Calls[tuple[Any, ...]]:
    """As `padserve.letterbox`; `model=` names one of the server's models in place of the fields."""
    fields = given({"size": size, "model": model, "return_mask": return_mask, **keywords})
    document = {"backend": take_options(fields).to_json().get("backend"), **take(fields, "model")}
    letterbox = LetterboxFields.parse(fields)
    pictures, is_batch = split_pictures(picture, letterbox.format, regions)
    document |= letterbox.to_json() | ({} if regions is None else {"regions": regions_on_host(regions)})
    names = [f"picture.{index}" for index in range(len(pictures))] if is_batch else ["picture"]

    def send(known: LetterboxFields) -> Calls[Any]:
        sources = [_source(each, name, known, model) for each, name in zip(pictures, names, strict=True)]
        check_same_channels([source.picture for source in sources])
        return _calls(document, sources, is_batch, out)

    if model is not None and any(map(_depends_on_fields, pictures)):
        return Calls([models()], lambda listings: send(_fields_of(model, listings[0]) or letterbox))
    return send(letterbox)


def _depends_on_fields(picture: Any) -> bool:
    """Whether the pixels to send depend on a named model's fields: its `background`, or its `format` if i420."""
    if is_from("PIL.Image", "Image", picture):
        return bool(picture.mode != "RGB" or picture.has_transparency_data)
    return getattr(picture, "ndim", 0) == 2 and not to_pixels(picture, "picture").flags.c_contiguous


def _fields_of(model: str, listing: list[dict[str, Any]]) -> LetterboxFields | None:
    """A letterbox model's fields, but for `visible`, which the server applies. None if no such model is listed."""
    table = next((entry.get("letterbox") for entry in listing if entry["name"] == model), None)
    if table is None:
        return None
    return LetterboxFields.parse({key: value for key, value in table.items() if key not in ("backend", "visible")})


def _source(picture: Any, field: str, letterbox: LetterboxFields, model: str | None) -> _Source:
    if isinstance(picture, bytes | bytearray | memoryview):
        check_takes_files(letterbox.format, field)
        content = Content(memoryview(picture).cast("B"), DTYPES["uint8"], as_list=False)
        return _Source({"image": PLACEHOLDER}, content, ONE_RGB_PIXEL)
    is_channels_first = getattr(picture, "ndim", 0) == 3 and picture.shape[2] > MAX_CHANNELS
    if model is not None and not letterbox.named_format and is_channels_first:
        letterbox = _PLANAR  # No other format could take it. The server checks it against the model's.
    arrays, described = read_picture(HOST, picture, letterbox, field)
    pixels = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None).reshape(described.shape)
    tensor, content = send_tensor(pixels, None, None)
    named = {"format": described.format} if isinstance(picture, Planes) else {}
    return _Source({"tensor": tensor, **named}, content, described)


def _calls(document: dict[str, Any], sources: list[_Source], is_batch: bool, out: Array | None) -> Calls[Any]:
    def join(replies: list[dict[str, Any]]) -> Any:
        placements = [Placement.from_json(each) for reply in replies for each in reply.get("placements", [reply])]
        canvases = np.array([placement.canvas for placement in placements])
        if (canvases != canvases[:1]).any():  # With `multiple`, the largest picture's canvas is everyone's.
            return _calls(document | {"min_size": canvases.max(axis=0).tolist()}, sources, is_batch, out)
        arrays = [[read_array(reply[key]) for reply in replies] for key in ("tensor", "mask") if key in replies[0]]
        result, *mask = (np.stack(each) if is_batch else each[0] for each in arrays)
        if out is not None:
            HOST.check_out(out, Descriptor(result.dtype.name, result.shape))
            out[...], result = result, out
        return result, placements if is_batch or "regions" in document else placements[0], *mask

    bodies = [MSGPACK.assemble(MSGPACK.frame(document | source.fields), [source.content]) for source in sources]
    return Calls([Call("/v1/letterbox", body) for body in bodies], join)
