"""`padserve.collate`: ragged items to one batch, each written straight into its slot. `pack` is the way back."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Never, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from padserve import _native
from padserve.api.arrays import allocate, batch_items, check_out, to_array, to_arrays, to_quantization
from padserve.api.keywords import BackendOptions, KeywordCache, given, take_options
from padserve.api.mappings import MappingBatch
from padserve.api.types import (
    Axes,
    ByKey,
    Collated,
    CollateKeywords,
    DTypeName,
    FitLike,
    Items,
    MappingKeywords,
    Mappings,
    Mask,
    NoMask,
    Pairs,
    QuantizationLike,
    Value,
    Values,
)
from padserve.backends.registry import local_registry
from padserve.core.batch import Batch, Collation, Shapes, Stack, shapes_of
from padserve.core.descriptor import Descriptor, describe
from padserve.core.dtypes import Array, DType, find_dtype
from padserve.core.plan import make
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest, TooLarge


class _Request(NamedTuple):
    options: BackendOptions
    quantization: Quantization | None
    collation: Collation


def _parse(fields: dict[str, Any]) -> _Request:
    options, quantization = take_options(fields), to_quantization(fields.pop("quantization", None))
    return _Request(options, quantization, Collation.parse(fields))


_BORDER = ("fit", "axes", "mode", "pad_value", "real_pad_value", "channel_values", "channel_axis")
COLLATE_KEYWORDS = (*_BORDER, "mask", "quantization", "backend", "threads")
_requests = KeywordCache(COLLATE_KEYWORDS, _parse)


@overload
def collate(
    tensors: Mappings, *, return_paddings: Literal[False] = False, **keywords: Unpack[MappingKeywords]
) -> dict[str, Any]: ...
@overload
def collate(
    tensors: Mappings, *, return_paddings: Literal[True], **keywords: Unpack[MappingKeywords]
) -> tuple[dict[str, Any], dict[str, list[Pairs]]]: ...
@overload
def collate(
    tensors: Items, *, mask: NoMask = None, return_paddings: Literal[False] = False, **keywords: Unpack[CollateKeywords]
) -> Array: ...
@overload
def collate(
    tensors: Items, *, mask: Mask, return_paddings: Literal[False] = False, **keywords: Unpack[CollateKeywords]
) -> tuple[Array, Array]: ...
@overload
def collate(
    tensors: Items, *, mask: NoMask = None, return_paddings: Literal[True], **keywords: Unpack[CollateKeywords]
) -> tuple[Array, list[Pairs]]: ...
@overload
def collate(
    tensors: Items, *, mask: Mask, return_paddings: Literal[True], **keywords: Unpack[CollateKeywords]
) -> tuple[Array, Array, list[Pairs]]: ...
def collate(
    tensors: Items | Mappings,
    *,
    fit: ByKey[FitLike] = None,
    axes: ByKey[Axes] = None,
    mode: ByKey[str] = None,
    pad_value: ByKey[Value] = None,
    real_pad_value: ByKey[Value] = None,
    channel_values: ByKey[Values] = None,
    channel_axis: ByKey[int] = None,
    mask: bool | DTypeName | Mapping[str, str] | None = None,
    quantization: ByKey[QuantizationLike] = None,
    dtype: ByKey[DTypeName] = None,
    backend: ByKey[str] = None,
    threads: ByKey[int] = None,
    offsets: ArrayLike | None = None,
    out: Array | None = None,
    return_paddings: bool = False,
    **unknown: Never,
) -> Collated:
    """Pad the items to one shape and stack them on a new first axis.

    Returns the batch; then, with `mask=True` or `mask=DTYPE`, a mask that is 1 where the content lies; then, with
    `return_paddings`, each item's amounts. With `offsets`, the items lie end to end in `tensors`. Items that are
    mappings give a dict, with each key collated on its own.
    """
    border = (fit, axes, mode, pad_value, real_pad_value, channel_values, channel_axis)
    keywords = (*border, mask, quantization, backend, threads)
    items = batch_items(tensors, offsets, dtype)
    found = _native.item_shapes(items)
    if not found and items and type(items[0]) is not list and isinstance(items[0], Mapping):
        rest = {"dtype": dtype, "out": out, "return_paddings": return_paddings, **unknown}
        by_key = MappingBatch(items, given(dict(zip(COLLATE_KEYWORDS, keywords, strict=True)) | rest))
        return by_key.join(by_key.collate_each(lambda values, fields: collate(values, **fields)))  # type: ignore[no-any-return]
    element = found and find_dtype(items[0].dtype if dtype is None else dtype)
    if not found or not element or items[0].dtype != element.numpy:
        items = to_arrays(items, dtype)
        element, found = find_dtype(items[0].dtype), _native.item_shapes(items)
    shapes = make(Shapes, found) if found else shapes_of([item.shape for item in items])
    batch, options = plan_batch(keywords, unknown, element, items[0].shape, shapes, dtype)
    results: list[Any] = [fill_stack(batch.tensor, items, options, out)]
    if batch.mask is not None:
        results.append(fill_stack(batch.mask, tuple(batch.mask_items()), options))
    if return_paddings:
        results.append(batch.paddings)
    return tuple(results) if len(results) > 1 else results[0]


def plan_batch(
    keywords: tuple[Any, ...],
    unknown: Mapping[str, Any],
    element: DType,
    first_shape: tuple[int, ...],
    shapes: Shapes,
    named: Any,
) -> tuple[Batch, BackendOptions]:
    """For the values of `COLLATE_KEYWORDS`, in order. `named` is the call's `dtype`."""
    request = _requests(keywords, unknown)
    if named is None and request.quantization is None:
        first = Descriptor(element.name, first_shape)
    else:
        first = describe(element.name if named is None else named, first_shape, request.quantization)
    return request.collation.apply(first, shapes), request.options


def fill_stack(stack: Stack, items: tuple[Array, ...], options: BackendOptions, out: Array | None = None) -> Array:
    if out is not None:
        check_out(out, stack.output)
        if not out.flags.c_contiguous or _native.any_overlaps(items, out):
            out[...] = fill_stack(stack, items, options)
            return out
    result = allocate(stack.output) if out is None else out
    if items:
        slot_bytes = result.nbytes // len(items)
        local_registry().run(
            options.backend, slot_bytes, lambda on: on.run_batch(stack.plan, items, result), options.threads
        )
    return result


def pack(batch: ArrayLike, mask: ArrayLike) -> tuple[Array, Array]:
    """The content of a batch end to end, and the int32 offsets at which its items begin, with the end after them."""
    values, is_content = to_array(batch, field="batch"), to_array(mask, field="mask") != 0
    offsets = packed_offsets(values.shape, is_content)
    return values[is_content], offsets


def packed_offsets(shape: tuple[int, ...], is_content: Array) -> Array:
    if is_content.ndim != 2 or shape[:2] != is_content.shape:
        raise InvalidRequest(
            f"mask has shape {list(is_content.shape)}, but must be [items, length]: "
            f"the first two axes of the batch's {list(shape)}",
            "mask",
        )
    offsets = np.concatenate([[0], is_content.sum(axis=1).cumsum()])
    if offsets[-1] > np.iinfo(np.int32).max:
        raise TooLarge(f"the items have {offsets[-1]} entries together, more than int32 offsets can count", "mask")
    return offsets.astype(np.int32)
