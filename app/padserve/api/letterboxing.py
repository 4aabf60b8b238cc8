"""`padserve.letterbox`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import Adapter, AdapterOf, Arrays
from padserve.api.arrays.reading import is_from
from padserve.api.keywords import BackendOptions, KeywordCache, spelled_out, take_options
from padserve.api.types import Axes, LetterboxKeywords, OnePicture, PictureKeywords, Pictures
from padserve.backends.base import Kernels
from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, dtype_name
from padserve.core.frames import Picture, Planes, check_rows_adjoin, is_stack, visible_planes
from padserve.core.letterbox import Letterbox, LetterboxFields
from padserve.core.placement import Placement, draw_masks
from padserve.core.regions import Region, read_regions
from padserve.errors import InvalidRequest, MalformedBody, PadError
from padserve.formats.images import pixels_of
from padserve.formats.pictures import PictureFile

if TYPE_CHECKING:
    from pyopencl.array import Array as DeviceArray

_Device = TypeVar("_Device", bound="DeviceArray")
_OnDevice: TypeAlias = _Device | Planes[_Device]
_PLANNED_BYTES_PER_KERNEL, _PLANNED_BYTES_PER_PICTURE = 16_384, 1024


class _Planned(NamedTuple):
    output: Descriptor
    """What one picture becomes, with no batch axis."""
    kernels: list[Kernels]
    placements: list[Placement]


class _Request:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.options: BackendOptions = take_options(fields)
        self.letterbox = Letterbox.parse(fields)
        self.letterbox.check_scale()


_requests = KeywordCache(_Request)
_planned: BoundedCache[tuple[_Request, tuple[Picture, ...]], _Planned] = BoundedCache(256)


@overload
def letterbox(
    picture: OnePicture, size: Axes, *, regions: None = None, **keywords: Unpack[PictureKeywords[Array]]
) -> tuple[Array, Placement]: ...
@overload
def letterbox(
    picture: OnePicture, size: Axes, *, regions: ArrayLike, **keywords: Unpack[PictureKeywords[Array]]
) -> tuple[Array, list[Placement]]: ...
@overload
def letterbox(
    picture: Pictures, size: Axes, **keywords: Unpack[PictureKeywords[Array]]
) -> tuple[Array, list[Placement]]: ...
@overload
def letterbox(
    picture: _OnDevice[_Device], size: Axes, *, regions: None = None, **keywords: Unpack[PictureKeywords[_Device]]
) -> tuple[_Device, Placement]: ...
@overload
def letterbox(
    picture: _OnDevice[_Device],
    size: Axes,
    *,
    regions: ArrayLike | _Device,
    **keywords: Unpack[PictureKeywords[_Device]],
) -> tuple[_Device, list[Placement]]: ...
@overload
def letterbox(
    picture: list[_Device] | list[Planes[_Device]], size: Axes, **keywords: Unpack[PictureKeywords[_Device]]
) -> tuple[_Device, list[Placement]]: ...
@overload
def letterbox(
    picture: Any,
    size: Axes,
    *,
    regions: Any = None,
    out: Any = None,
    return_mask: bool,
    **keywords: Unpack[LetterboxKeywords],
) -> tuple[Any, ...]: ...
@spelled_out
def letterbox(
    picture: Any,
    size: Axes | None = None,
    *,
    regions: Any = None,
    out: Any = None,
    return_mask: bool = False,
    **keywords: Unpack[LetterboxKeywords],
) -> tuple[Any, ...]:
    """Scale a picture to fit `size`, keeping its proportions, pad the rest, and convert it, in one pass.

    The picture is uint8 pixels in any `format`, `Planes`, a Pillow image, or the bytes of a JPEG, PNG or WebP file.
    Returns the model's input, and a placement that maps boxes, points and masks back. A list of pictures, an array
    with a batch axis, or `regions` of one picture give one batch and a list of placements. `return_mask` also gives,
    last, a bool mask of the canvas that is true on the picture.
    """
    return letterbox_with(adapter_of, picture, {"size": size, "return_mask": return_mask, **keywords}, regions, out)


def letterbox_with(
    adapter_of: AdapterOf, picture: Any, fields: dict[str, Any], regions: Any, out: Any
) -> tuple[Any, ...]:
    """`letterbox` for the kinds of array that `adapter_of` knows. `fields` are its other arguments, by name."""
    request = _requests(fields)
    letterbox = request.letterbox
    given, is_batch = split_pictures(picture, letterbox.format, regions)
    if is_batch and letterbox.visible:  # A stack is one array, but the visible part of YUV is several planes.
        picture = [given[index] for index in range(len(given))]
    is_listed = isinstance(picture, (list, tuple))
    first = picture[0] if is_listed else picture
    adapter = adapter_of(first.arrays[0] if isinstance(first, Planes) else first)
    if is_listed:
        each = [read_picture(adapter, value, letterbox, f"picture.{index}") for index, value in enumerate(picture)]
        sources, pictures = zip(*each, strict=True)
        adapter.check_together([arrays[0] for arrays in sources], "picture")
        inputs = tuple([array for arrays in sources for array in arrays])
    else:  # A stack stays whole, and its first picture's plan stands for them all.
        inputs, described = read_picture(adapter, picture, letterbox, "picture", is_batch, may_shrink=regions is None)
        sources, pictures = (inputs,), (described,)

    if regions is not None:  # They seldom repeat, so their plan is not kept.
        plan, output, placements = letterbox.apply_to_regions(pictures[0], regions_on_host(regions))
        kernels = [Kernels(plan)]
    else:
        output, kernels, placements = _planned.get((request, pictures)) or _plan(request, pictures)
    if is_batch:
        output, placements = output.reshaped((len(given), *output.shape)), placements * (len(given) // len(sources))
    target = adapter.target_for(output, inputs, out)
    if placements:
        adapter.run_letterbox(kernels, sources, is_batch and not is_listed, target, request.options)
    is_batch = is_batch or regions is not None
    result = adapter.deliver(target, out), placements if is_batch else placements[0]
    if not letterbox.return_mask:
        return result
    canvas = kernels[0].plans.canvas  # type: ignore[union-attr]
    masks = np.empty((len(placements), *canvas) if is_batch else canvas, bool)
    return *result, adapter.from_host(draw_masks(placements, masks), target)


def split_pictures(given: Any, format: str, regions: Any) -> tuple[Sequence[Any], bool]:
    """The pictures, and whether they are a batch."""
    if not isinstance(given, (list, tuple)) and not is_stack(format, given):
        return [given], False
    if not len(given):
        raise InvalidRequest("picture is empty; a batch needs at least one", "picture")
    if regions is not None:
        raise InvalidRequest(f"regions are for one picture, and picture is a batch of {len(given)}", "regions")
    return given, True


def regions_on_host(regions: Any) -> list[Region]:
    """Reads regions from a list or any library's array. For an array on a device, this waits for the device."""
    if is_from("torch", "Tensor", regions):
        regions = regions.detach().cpu().double().numpy()
    elif is_from("cupy", "ndarray", regions) or is_from("pyopencl.array", "Array", regions):
        regions = regions.get()
    return read_regions(regions)


def read_picture(
    adapter: Adapter,
    value: Any,
    letterbox: LetterboxFields,
    field: str,
    is_stacked: bool = False,
    may_shrink: bool = True,
) -> tuple[Arrays, Picture]:
    """A picture in any form that `letterbox` takes, as arrays of its visible pixels or planes, and their `Picture`."""
    if type(value) is not adapter.array_type:
        if isinstance(value, (bytes, bytearray, memoryview)):
            pixels, picture = PictureFile(value, letterbox, field, may_shrink).decode()
            return picture.visible_part(pixels), picture
        if isinstance(value, Planes):
            return _read_planes(adapter, value, letterbox, field)
        if is_from("PIL.Image", "Image", value):
            value = _read_image(value, letterbox, field)
    pixels = adapter.pixels(value, field)
    shape = pixels.shape[1:] if is_stacked else pixels.shape
    picture = Picture.of(dtype_name(pixels.dtype), shape, field, letterbox.format, letterbox.visible)
    letterbox.check_background(picture, field)
    if letterbox.format == "i420":
        check_rows_adjoin(pixels, field)
    return picture.visible_part(pixels) if letterbox.visible else (pixels,), picture


def _read_image(image: Any, letterbox: LetterboxFields, field: str) -> Array:
    """Pillow decodes an image only when its pixels are first needed, so a fault in its file shows here."""
    try:
        return pixels_of(image, letterbox, field)
    except PadError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        message = f"{field} is a Pillow image whose file is damaged, cut or closed: {error}"
        raise MalformedBody(message, field) from None


def _read_planes(
    adapter: Adapter, value: Planes[Any], letterbox: LetterboxFields, field: str
) -> tuple[Arrays, Picture]:
    planes = tuple([adapter.pixels(plane, field) for plane in value.arrays])
    adapter.check_together(planes, f"{field}.planes")
    if letterbox.visible:
        planes = visible_planes(planes, letterbox.visible, letterbox.named_format or "nv12")
    described = [(dtype_name(plane.dtype), plane.shape) for plane in planes]
    return planes, Picture.of_planes(described, field, letterbox.named_format)


def _plan(request: _Request, pictures: tuple[Picture, ...]) -> _Planned:
    boxes = request.letterbox.apply(pictures)
    shared = {box.plan: Kernels(box.plan) for box in boxes}
    planned = _Planned(boxes[0].output, [shared[box.plan] for box in boxes], [box.placements[0] for box in boxes])
    nbytes = _PLANNED_BYTES_PER_KERNEL * len(shared) + _PLANNED_BYTES_PER_PICTURE * len(pictures)
    return _planned.remember((request, pictures), planned, nbytes)
