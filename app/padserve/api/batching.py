"""`padserve.collate`: ragged items to one batch, each written straight into its slot. `pack` is the way back."""

from collections.abc import Mapping
from itertools import filterfalse
from typing import Any, Literal, NamedTuple, Never, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import AdapterOf, Arrays
from padserve.api.arrays.reading import is_empty_list, is_from, minding_tuples, to_array
from padserve.api.keywords import BackendOptions, KeywordCache, given, take_in_order, take_options, to_quantization
from padserve.api.samples import SampleBatch, are_samples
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
    MaskNames,
    NoMask,
    Pairs,
    QuantizationLike,
    Samples,
    TupleKeywords,
    TuplePaddings,
    Value,
    Values,
)
from padserve.core.batch import Collation
from padserve.core.descriptor import Descriptor, resolve_dtype
from padserve.core.dtypes import Array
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
_KEYWORDS = (*_BORDER, "mask", "quantization", "backend", "threads")
_requests = KeywordCache(_KEYWORDS, _parse)


@overload
def collate(
    tensors: Samples, *, return_paddings: Literal[False] = False, **keywords: Unpack[TupleKeywords]
) -> tuple[Any, ...]: ...
@overload
def collate(
    tensors: Samples, *, return_paddings: Literal[True], **keywords: Unpack[TupleKeywords]
) -> tuple[tuple[Any, ...], TuplePaddings]: ...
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
    tensors: Items | Mappings | Samples,
    *,
    fit: ByKey[FitLike] = None,
    axes: ByKey[Axes] = None,
    mode: ByKey[str] = None,
    pad_value: ByKey[Value] = None,
    real_pad_value: ByKey[Value] = None,
    channel_values: ByKey[Values] = None,
    channel_axis: ByKey[int] = None,
    mask: bool | DTypeName | MaskNames | None = None,
    quantization: ByKey[QuantizationLike] = None,
    dtype: ByKey[DTypeName] = None,
    backend: ByKey[str] = None,
    threads: ByKey[int] = None,
    offsets: ArrayLike | None = None,
    tuples: bool | None = False,
    out: Array | None = None,
    return_paddings: bool = False,
    **unknown: Never,
) -> Collated:
    """Pad the items to one shape and stack them on a new first axis.

    Returns the batch; then, with `mask=True` or `mask=DTYPE`, a mask that is 1 where the content lies; then, with
    `return_paddings`, each item's amounts. With `offsets`, the items lie end to end in `tensors`. Items that are
    mappings give a dict, with each key collated on its own. With `tuples`, so do a tuple's places.
    """
    border = (fit, axes, mode, pad_value, real_pad_value, channel_values, channel_axis)
    keywords = (*border, mask, quantization, backend, threads)
    items = batch_items(tensors, offsets, dtype)
    return _collate(adapter_of, items, keywords, unknown, dtype, tuples, out, return_paddings)


def collate_with(
    adapter_of: AdapterOf,
    tensors: Any,
    offsets: Any = None,
    dtype: Any = None,
    tuples: Any = False,
    out: Any = None,
    return_paddings: bool = False,
    **fields: Any,
) -> Collated:
    """`collate`, for a caller that has the keywords by name."""
    items = batch_items(tensors, offsets, dtype, adapter_of)
    return _collate(adapter_of, items, take_in_order(fields, _KEYWORDS), fields, dtype, tuples, out, return_paddings)


def _collate(
    adapter_of: AdapterOf,
    values: Arrays,
    keywords: tuple[Any, ...],
    unknown: Mapping[str, Any],
    dtype: Any,
    tuples: Any,
    out: Any,
    return_paddings: bool,
) -> Collated:
    if are_samples(values, tuples):
        rest = {"dtype": dtype, "tuples": tuples, "out": out, "return_paddings": return_paddings, **unknown}
        by_key = SampleBatch(values, given(dict(zip(_KEYWORDS, keywords, strict=True)) | rest))
        batches = by_key.collate_each(lambda column, fields: collate_with(adapter_of, column, **fields))
        return by_key.join(batches, adapter_of)  # type: ignore[no-any-return]
    adapter = adapter_of(next(filterfalse(is_empty_list, values), None))
    items, shapes = minding_tuples(adapter.read_items, values, dtype)
    options, quantization, collation = _requests(keywords, unknown)
    element = resolve_dtype(items[0].dtype if dtype is None else dtype, quantization)
    if quantization is not None:
        quantization.check(element, items[0].shape)
    batch = collation.apply(make(Descriptor, (element.name, items[0].shape, quantization)), shapes)
    results = [adapter.fill(batch.tensor, items, options, out)]
    if batch.mask is not None:
        results.append(adapter.fill(batch.mask, (adapter.ones(results[0], batch.mask_block),), options))
    if return_paddings:
        results.append(batch.paddings)
    return tuple(results) if len(results) > 1 else results[0]


def batch_items(tensors: Any, offsets: Any, dtype: Any, adapter_of: AdapterOf = adapter_of) -> Arrays:
    """With `offsets`, views of the one array that holds the items end to end."""
    if offsets is None:
        if type(tensors) is list:
            return tuple(tensors)
        if isinstance(tensors, Mapping):
            raise InvalidRequest("tensors is one mapping, but must be a list with a mapping for each item", "tensors")
        return tuple(tensors.unbind() if is_from("torch", "Tensor", tensors) and tensors.is_nested else tensors)
    adapter = adapter_of(tensors)
    values = adapter.read(tensors, dtype, "tensors")
    return adapter.split(values, _read_offsets(adapter_of(offsets).to_host(offsets), values.shape))


def _read_offsets(offsets: Any, shape: tuple[int, ...]) -> list[int]:
    bounds = to_array(offsets, field="offsets")
    if bounds.ndim != 1 or len(bounds) < 2 or bounds.dtype.kind not in "iu":
        raise InvalidRequest(
            f"offsets must be a list of 2 or more whole numbers, not {bounds.dtype} of shape {list(bounds.shape)}",
            "offsets",
        )
    if (falls := bounds[1:] < bounds[:-1]).any():
        at = int(falls.argmax())
        raise InvalidRequest(f"offsets fall from {bounds[at]} to {bounds[at + 1]} at entry {at + 1}", "offsets")
    if not shape or bounds[0] < 0 or bounds[-1] > shape[0]:
        raise InvalidRequest(
            f"offsets run from {bounds[0]} to {bounds[-1]}, outside axis 0 of shape {list(shape)}", "offsets"
        )
    return bounds.tolist()  # type: ignore[no-any-return]


def pack(batch: ArrayLike, mask: ArrayLike) -> tuple[Array, Array]:
    """The content of a batch end to end, and the int32 offsets at which its items begin, with the end after them."""
    return pack_with(adapter_of, batch, mask)


def pack_with(adapter_of: AdapterOf, batch: Any, mask: Any) -> tuple[Any, Any]:
    adapter = adapter_of(batch)
    values = adapter.read(batch, None, "batch")
    is_content = to_array(adapter_of(mask).to_host(mask), field="mask") != 0
    if is_content.ndim != 2 or values.shape[:2] != is_content.shape:
        raise InvalidRequest(
            f"mask has shape {list(is_content.shape)}, but must be [items, length]: "
            f"the first two axes of the batch's {list(values.shape)}",
            "mask",
        )
    offsets = np.concatenate([[0], is_content.sum(axis=1).cumsum()])
    if offsets[-1] > np.iinfo(np.int32).max:
        raise TooLarge(f"the items have {offsets[-1]} entries together, more than int32 offsets can count", "mask")
    return adapter.select(values, is_content), adapter.from_host(offsets.astype(np.int32), values)
