"""`padserve.collate`: ragged items to one batch, each written straight into its slot. `pack` is the way back."""

from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import Any, Literal, NamedTuple, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import AdapterOf, Arrays
from padserve.api.arrays.reading import is_empty_list, is_from, to_array
from padserve.api.keywords import BackendOptions, KeywordCache, spelled_out, take_options, to_quantization
from padserve.api.samples import SampleBatch, are_samples
from padserve.api.types import (
    AnyKeywords,
    CollateKeywords,
    ItemKeywords,
    Items,
    Mappings,
    Mask,
    NoMask,
    SampleKeywords,
    Tuples,
)
from padserve.core.batch import Collation
from padserve.core.descriptor import Descriptor, resolve_dtype
from padserve.core.dtypes import Array
from padserve.core.paddings import Paddings
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest, TooLarge


class _Request(NamedTuple):
    options: BackendOptions
    quantization: Quantization | None
    collation: Collation


def parse_collate(fields: dict[str, Any]) -> _Request:
    """Validates the keywords of a collate whose items are arrays, and not samples."""
    for name, value in fields.items():
        if name == "concat" or (isinstance(value, Mapping) and name not in ("fit", "quantization")):
            raise InvalidRequest(
                f"{name} names keys or places, but these items are arrays and no samples; "
                "for lists, or tuples of numbers, that are samples, pass tuples=True",
                name,
            )
    options, quantization = take_options(fields), to_quantization(fields.pop("quantization", None))
    return _Request(options, quantization, Collation.parse(fields))


_requests = KeywordCache(parse_collate)


@overload
def collate(
    tensors: Iterable[Any], *, return_paddings: Literal[True], **keywords: Unpack[AnyKeywords]
) -> tuple[Any, ...]: ...
@overload
def collate(tensors: Mappings, **keywords: Unpack[SampleKeywords]) -> dict[str, Any]: ...
@overload
def collate(tensors: Items, *, mask: NoMask = None, **keywords: Unpack[ItemKeywords[Array]]) -> Array: ...
@overload
def collate(tensors: Items, *, mask: Mask, **keywords: Unpack[ItemKeywords[Array]]) -> tuple[Array, Array]: ...
@overload
def collate(tensors: Tuples, **keywords: Unpack[SampleKeywords]) -> tuple[Any, ...]: ...
@spelled_out
def collate(
    tensors: Iterable[Any],
    *,
    mask: Mask | NoMask | Mapping[Any, Any] = None,
    concat: Iterable[Any] | int | None = None,
    offsets: ArrayLike | None = None,
    tuples: bool | None = None,
    out: Array | None = None,
    return_paddings: bool | None = False,
    **keywords: Unpack[CollateKeywords],
) -> Any:
    """Pad the items to one shape and stack them on a new first axis.

    Returns the batch; then, with `mask=True` or `mask=DTYPE`, a mask that is 1 where the content lies; then, with
    `return_paddings`, each item's amounts. With `offsets`, the items lie end to end in `tensors`.

    Mappings, and tuples that hold anything but numbers, are samples: each key or place is collated on its own, and
    a keyword that is a dict applies to those that it names. `concat` names keys to join along axis 0 unpadded.
    """
    return collate_with(
        adapter_of, tensors, offsets, tuples, out, return_paddings, mask=mask, concat=concat, **keywords
    )


def collate_with(
    adapter_of: AdapterOf,
    tensors: Any,
    offsets: Any = None,
    tuples: Any = None,
    out: Any = None,
    return_paddings: Any = False,
    dtype: Any = None,
    **keywords: Any,
) -> Any:
    values = batch_items(tensors, offsets, dtype, adapter_of)
    if are_samples(values, tuples):
        rest = {"tuples": tuples, "out": out, "return_paddings": return_paddings, "dtype": dtype}
        by_key = SampleBatch(values, keywords | rest)
        batches = by_key.collate_each(lambda column, fields: collate_with(adapter_of, column, tuples=False, **fields))
        return by_key.join(batches, adapter_of)
    options, quantization, collation = _requests(keywords)
    adapter = adapter_of(next(filterfalse(is_empty_list, values), None))
    items, shapes = adapter.read_items(values, dtype)
    element = resolve_dtype(items[0].dtype if dtype is None else dtype, quantization)
    if quantization is not None:
        quantization.check(element, items[0].shape)
    batch = collation.apply(Descriptor(element.name, items[0].shape, quantization), shapes)
    results = [adapter.fill(batch.tensor, items, options, out)]
    if batch.mask is not None:
        results.append(adapter.fill(batch.mask, (adapter.ones(results[0], batch.mask_block),), options))
    if return_paddings:
        results.append(Paddings.for_items(batch.paddings, batch.tensor.output.shape))
    return tuple(results) if len(results) > 1 else results[0]


def batch_items(tensors: Any, offsets: Any, dtype: Any, adapter_of: AdapterOf = adapter_of) -> Arrays:
    """The items of a collate. With `offsets`, they are views of the one array that holds them end to end."""
    if offsets is None:
        if type(tensors) is list:
            return tuple(tensors)
        if isinstance(tensors, Mapping):
            raise InvalidRequest("tensors is one mapping, but must be a list with a mapping for each item", "tensors")
        if is_from("torch", "Tensor", tensors) and tensors.is_nested:
            return tuple(tensors.unbind())
        if isinstance(tensors, str | bytes) or not np.iterable(tensors):
            raise InvalidRequest(f"tensors must be a list of items, not {type(tensors).__name__}", "tensors")
        return tuple(tensors)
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


@overload
def pack(batch: ArrayLike, mask: ArrayLike, *, return_positions: Literal[False] = False) -> tuple[Array, Array]: ...
@overload
def pack(batch: ArrayLike, mask: ArrayLike, *, return_positions: Literal[True]) -> tuple[Array, Array, Array]: ...
def pack(batch: ArrayLike, mask: ArrayLike, *, return_positions: bool = False) -> tuple[Array, ...]:
    """The content of a batch end to end, and the int32 offsets at which its items begin, with the end after them.

    With `return_positions`, also each value's position in its item, as int64 from 0.
    """
    return pack_with(adapter_of, batch, mask, return_positions)


def pack_with(adapter_of: AdapterOf, batch: Any, mask: Any, return_positions: bool) -> tuple[Any, ...]:
    adapter = adapter_of(batch)
    values = adapter.read(batch, None, "batch")
    marks = to_array(adapter_of(mask).to_host(mask), field="mask")
    is_content = marks != 0
    if is_content.ndim != 2 or values.shape[:2] != is_content.shape:
        raise InvalidRequest(
            f"mask has shape {list(is_content.shape)}, but must be [items, length]: "
            f"the first two axes of the batch's {list(values.shape)}",
            "mask",
        )
    if marks.dtype.kind not in "buc" and (marks < 0).any():
        raise InvalidRequest(
            "mask holds negative numbers, as an additive mask does, but must be 0 on the padding: pass mask == 0",
            "mask",
        )
    lengths = is_content.sum(axis=1)
    offsets = np.concatenate([[0], lengths.cumsum()])
    if offsets[-1] > np.iinfo(np.int32).max:
        raise TooLarge(f"the items have {offsets[-1]} entries together, more than int32 offsets can count", "mask")
    results = [adapter.select(values, is_content), adapter.from_host(offsets.astype(np.int32), values)]
    if return_positions:
        results.append(adapter.from_host(np.arange(offsets[-1]) - offsets[:-1].repeat(lengths), values))
    return tuple(results)
