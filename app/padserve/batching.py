"""`padserve.collate`: ragged items to one batch, each written straight into its slot."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from padserve import _native
from padserve.arrays import allocate, to_arrays, to_quantization
from padserve.backends.host import this_host
from padserve.core.batch import Collation, Shapes, Stack, shapes_of
from padserve.core.descriptor import Descriptor, describe
from padserve.core.dtypes import Array, find_dtype
from padserve.core.quantization import Quantization
from padserve.errors import BackendFailed, TooLarge
from padserve.graph import Placement
from padserve.options import Remembered, given, take


class _Request(NamedTuple):
    placement: Placement
    quantization: Quantization | None
    dtype: Any
    collation: Collation


def _parse(keywords: dict[str, Any]) -> _Request:
    fields = given(keywords)
    placement = Placement.parse(take(fields, "backend", "threads"))
    quantization, dtype = to_quantization(fields.pop("quantization", None)), fields.pop("dtype", None)
    return _Request(placement, quantization, dtype, Collation.parse(fields))


_requests = Remembered(_parse)


def collate(tensors: Iterable[Any], **keywords: Any) -> Any:
    """Pad the items to one shape and stack them on a new first axis.

    The keywords are `fit`, `axes`, `mode`, one of `pad_value`, `real_pad_value` and `channel_values`, `mask`,
    `quantization`, `dtype` (for lists), `backend` and `threads`.
    Returns the batch; with `mask=True` or `mask=DTYPE`, the batch and the mask, which is 1 where the content lies.
    """
    request = _requests(keywords)
    items = tuple(tensors)
    found = _native.item_shapes(items)
    dtype = found and find_dtype(items[0].dtype if request.dtype is None else request.dtype)
    if not found or not dtype or items[0].dtype != dtype.numpy:
        items = to_arrays(items, request.dtype)
        dtype, shapes = find_dtype(items[0].dtype), shapes_of([item.shape for item in items])
    else:
        shapes = Shapes(*found)
    if request.dtype is None and request.quantization is None:
        first = Descriptor(dtype.name, items[0].shape)
    else:
        first = describe(dtype.name if request.dtype is None else request.dtype, items[0].shape, request.quantization)
    batch = request.collation.apply(first, shapes)
    tensor = _stack(batch.tensor, items, request.placement)
    return tensor if batch.mask is None else (tensor, _stack(batch.mask, batch.mask_items(), request.placement))


def _stack(stack: Stack, items: Sequence[Array], placement: Placement) -> Array:
    out, host = allocate(stack.output), this_host()
    try:
        host.choose(placement.backend, out.nbytes // len(items), placement.threads).run_batch(stack.plan, items, out)
    except (BackendFailed, TooLarge):
        if placement.backend != "auto":
            raise
        host.choose("cpu", out.nbytes, placement.threads).run_batch(stack.plan, items, out)
    return out
