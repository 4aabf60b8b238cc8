"""`padserve.letterbox`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Never, TypeVar, Unpack, overload

import numpy as np

from padserve import _native
from padserve.api.arrays import allocate, check_device_call, check_out, is_on_device, read_array
from padserve.api.keywords import BackendOptions, KeywordCache, take_options
from padserve.api.types import Axes, DTypeName, File, LetterboxKeywords, PerChannel, Pictures, Pixels, QuantizationLike
from padserve.backends.base import Kernels
from padserve.backends.registry import local_registry
from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array
from padserve.core.letterbox import Boxed, Letterbox, Picture
from padserve.core.placement import Placement
from padserve.errors import InvalidRequest
from padserve.formats.pictures import PictureFile
from padserve.loading import LOADING

if TYPE_CHECKING:
    from pyopencl.array import Array as DeviceArray

_UINT8 = np.dtype(np.uint8)
_Device = TypeVar("_Device", bound="DeviceArray")


class _Planned(NamedTuple):
    boxes: list[Boxed]
    kernels: list[Kernels]


class _Request:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.options: BackendOptions = take_options(fields)
        self.letterbox = Letterbox.parse(fields)


_STYLE = ("size", "upscale", "multiple", "align", "pad_value", "reverse_channels", "layout", "dtype", "quantization")
_KEYWORDS = (*_STYLE, "mean", "std", "draft", "backend", "threads")
_requests = KeywordCache(_KEYWORDS, _Request)
_planned: BoundedCache[tuple[_Request, tuple[Picture, ...]], _Planned] = BoundedCache(256)


@overload
def letterbox(
    picture: Pixels | File, size: Axes, *, out: Array | None = None, **keywords: Unpack[LetterboxKeywords]
) -> tuple[Array, Placement]: ...
@overload
def letterbox(
    picture: Pictures, size: Axes, *, out: Array | None = None, **keywords: Unpack[LetterboxKeywords]
) -> tuple[Array, list[Placement]]: ...
@overload
def letterbox(
    picture: _Device, size: Axes, *, out: _Device | None = None, **keywords: Unpack[LetterboxKeywords]
) -> tuple[_Device, Placement]: ...
@overload
def letterbox(
    picture: list[_Device], size: Axes, *, out: _Device | None = None, **keywords: Unpack[LetterboxKeywords]
) -> tuple[_Device, list[Placement]]: ...
def letterbox(
    picture: "Pixels | File | Pictures | DeviceArray | list[_Device]",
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
    backend: str | None = None,
    threads: int | None = None,
    out: "Array | DeviceArray | None" = None,
    **unknown: Never,
) -> "tuple[Array | DeviceArray, Placement | list[Placement]]":
    """Scale a picture to fit `size`, keeping its proportions, pad the rest, and convert it, in one pass.

    The picture is uint8 pixels, or the bytes of a JPEG, PNG or WebP file. Returns the model's input, and a placement
    that maps points back. A list of pictures, or an array of rank 4, gives one batch and a list of placements.
    """
    style = (size, upscale, multiple, align, pad_value, reverse_channels, layout, dtype, quantization)
    request = _requests((*style, mean, std, draft, backend, threads), unknown)
    if type(picture) is np.ndarray and picture.ndim < 4:
        sources, pictures, is_batch = (picture,), (_describe(picture, "picture"),), False
    else:
        given, is_batch = split_pictures(picture)
        fields = [f"picture.{index}" for index in range(len(given))] if is_batch else ["picture"]
        sources, pictures = zip(*map(_read, given, [request] * len(given), fields), strict=True)
    planned = _planned.get((request, pictures)) or _plan(request, pictures)
    output, count = planned.boxes[0].output, len(sources)
    if is_on_device(sources[0]):
        return _on_device(request.options, planned.boxes, sources, is_batch, out)
    if is_batch:
        output = output.reshaped((count, *output.shape))
    if out is not None:
        check_out(out, output)
    target: Any = out
    if target is None or not target.flags.c_contiguous or _native.any_overlaps(sources, target):
        target = allocate(output)
    for source, slot, kernels in zip(sources, target if is_batch else (target,), planned.kernels, strict=True):
        _run(request.options, kernels, source, slot)
    if out is not None and target is not out:
        out[...], target = target, out
    return target, [box.placement for box in planned.boxes] if is_batch else planned.boxes[0].placement


def split_pictures(given: Any) -> tuple[Sequence[Any], bool]:
    """The pictures, and whether they are a batch. Pixels on a device stay whole."""
    if not isinstance(given, list | tuple) and getattr(given, "ndim", 0) != 4:
        return [given], False
    if not len(given):
        raise InvalidRequest("picture is empty; a batch needs at least one", "picture")
    if is_on_device(given):
        return [given], False
    if len({is_on_device(each) for each in given}) > 1:
        raise InvalidRequest("some pictures are on a device and some are not", "picture")
    return list(given), True


def _read(picture: Any, request: _Request, field: str) -> tuple[Any, Picture]:
    if isinstance(picture, bytes | bytearray | memoryview):
        return PictureFile(picture, request.letterbox, field).decode()
    if is_on_device(picture):
        is_stack = picture.ndim == 4 and field == "picture"
        return picture, Picture.of(picture.dtype, picture.shape[is_stack:], field)
    pixels = to_pixels(picture, field)
    return pixels, _describe(pixels, field)


def to_pixels(picture: Any, field: str) -> Array:
    if isinstance(picture, str) or hasattr(picture, "__fspath__"):
        raise InvalidRequest(
            f"{field} is a path or text; pass the file's bytes, such as Path(name).read_bytes()", field
        )
    return read_array(picture, field)


def _describe(pixels: Array, field: str) -> Picture:
    return Picture.of("uint8" if pixels.dtype is _UINT8 else pixels.dtype, pixels.shape, field)


def plan_letterbox(fields: dict[str, Any], pictures: tuple[Picture, ...]) -> tuple[list[Boxed], BackendOptions]:
    request = _requests(tuple([fields.pop(name, None) for name in _KEYWORDS]), fields)
    return (_planned.get((request, pictures)) or _plan(request, pictures)).boxes, request.options


def stack_of(boxes: list[Boxed], count: int | None) -> tuple[Descriptor, Placement | list[Placement]]:
    """The output and the placements of a batch of `count`, or of one picture. One box may stand for all of a batch."""
    output, placements = boxes[0].output, [box.placement for box in boxes]
    if count is None:
        return output, placements[0]
    return output.reshaped((count, *output.shape)), placements * (count // len(boxes))


def _plan(request: _Request, pictures: tuple[Picture, ...]) -> _Planned:
    boxes = request.letterbox.apply(pictures)
    shared = {box.plan: Kernels(box.plan) for box in boxes}
    return _planned.remember((request, pictures), _Planned(boxes, [shared[box.plan] for box in boxes]))


def _run(options: BackendOptions, kernels: Kernels, source: Array, out: Array) -> None:
    local_registry().run(options.backend, 0, lambda backend: kernels.on(backend)(source, out), options.threads)


def _on_device(
    options: BackendOptions, boxes: list[Boxed], sources: Sequence[Any], is_batch: bool, out: Any
) -> "tuple[DeviceArray, Placement | list[Placement]]":
    with LOADING:
        from padserve.backends.opencl import letterbox_on_device

    output, placed = stack_of(boxes, len(sources[0]) if sources[0].ndim == 4 else len(sources) if is_batch else None)
    check_device_call(options.backend, out, output)
    return letterbox_on_device([box.plan for box in boxes], sources, output, out), placed
