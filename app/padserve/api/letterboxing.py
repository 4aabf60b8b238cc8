"""`padserve.letterbox`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Never, TypeVar, Unpack, overload

from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import Adapter, AdapterOf
from padserve.api.keywords import BackendOptions, KeywordCache, take_in_order, take_options
from padserve.api.types import Axes, DTypeName, File, LetterboxKeywords, PerChannel, Pictures, Pixels, QuantizationLike
from padserve.backends.base import Kernels
from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, dtype_name
from padserve.core.letterbox import Letterbox, Picture
from padserve.core.placement import Placement
from padserve.errors import InvalidRequest
from padserve.formats.pictures import PictureFile

if TYPE_CHECKING:
    from pyopencl.array import Array as DeviceArray

_Device = TypeVar("_Device", bound="DeviceArray")


class _Planned(NamedTuple):
    output: Descriptor
    """Of one picture."""
    kernels: list[Kernels]
    placements: list[Placement]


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
    return _letterbox(adapter_of, picture, _requests((*style, mean, std, draft, backend, threads), unknown), out)


def letterbox_with(adapter_of: AdapterOf, picture: Any, out: Any = None, **fields: Any) -> tuple[Any, Any]:
    """`letterbox`, for a caller that has the keywords by name."""
    return _letterbox(adapter_of, picture, _requests(take_in_order(fields, _KEYWORDS), fields), out)


def _letterbox(adapter_of: AdapterOf, picture: Any, request: _Request, out: Any) -> tuple[Any, Any]:
    given, is_batch = split_pictures(picture)
    if isinstance(picture, (list, tuple)):
        adapter = adapter_of(picture[0])
        each = [_read(adapter, value, request, f"picture.{index}") for index, value in enumerate(picture)]
        sources, pictures = zip(*each, strict=True)
        adapter.check_together(sources, "picture")
    else:  # An array of rank 4 stays whole, and its first picture's plan stands for them all.
        adapter = adapter_of(picture)
        source, described = _read(adapter, picture, request, "picture", is_batch)
        sources, pictures = (source,), (described,)
    output, kernels, placements = _planned.get((request, pictures)) or _plan(request, pictures)
    if is_batch:
        output = output.reshaped((len(given), *output.shape))
    target = adapter.target_for(output, sources, out)
    adapter.run_letterbox(kernels, sources, target, request.options)
    return adapter.deliver(target, out), placements * (len(given) // len(sources)) if is_batch else placements[0]


def split_pictures(given: Any) -> tuple[Sequence[Any], bool]:
    """The pictures, and whether they are a batch."""
    if not isinstance(given, (list, tuple)) and getattr(given, "ndim", 0) != 4:
        return [given], False
    if not len(given):
        raise InvalidRequest("picture is empty; a batch needs at least one", "picture")
    return given, True


def _read(adapter: Adapter, value: Any, request: _Request, field: str, is_stack: bool = False) -> tuple[Any, Picture]:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return PictureFile(value, request.letterbox, field).decode()
    pixels = adapter.pixels(value, field)
    return pixels, Picture.of(dtype_name(pixels.dtype), pixels.shape[1:] if is_stack else pixels.shape, field)


def _plan(request: _Request, pictures: tuple[Picture, ...]) -> _Planned:
    boxes = request.letterbox.apply(pictures)
    shared = {box.plan: Kernels(box.plan) for box in boxes}
    planned = _Planned(boxes[0].output, [shared[box.plan] for box in boxes], [box.placement for box in boxes])
    return _planned.remember((request, pictures), planned)
