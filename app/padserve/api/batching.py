"""`padserve.collate`: ragged items to one batch, each written straight into its slot."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Never, Unpack, overload

from numpy.typing import ArrayLike

from padserve import _native
from padserve.api.arrays import allocate, to_arrays, to_quantization
from padserve.api.keywords import BackendOptions, KeywordCache, take_options
from padserve.api.types import Axes, BorderKeywords, DTypeName, FitLike, QuantizationLike, Value, Values
from padserve.backends.registry import local_registry
from padserve.core.batch import Collation, Shapes, Stack, shapes_of
from padserve.core.descriptor import Descriptor, describe
from padserve.core.dtypes import Array, find_dtype
from padserve.core.quantization import Quantization


class _Request(NamedTuple):
    options: BackendOptions
    quantization: Quantization | None
    collation: Collation


def _parse(fields: dict[str, Any]) -> _Request:
    options, quantization = take_options(fields), to_quantization(fields.pop("quantization", None))
    return _Request(options, quantization, Collation.parse(fields))


_BORDER = ("fit", "axes", "mode", "pad_value", "real_pad_value", "channel_values")
_requests = KeywordCache((*_BORDER, "mask", "quantization", "backend", "threads"), _parse)


@overload
def collate(
    tensors: Iterable[ArrayLike], *, mask: Literal[False] | None = None, **keywords: Unpack[BorderKeywords]
) -> Array: ...
@overload
def collate(
    tensors: Iterable[ArrayLike], *, mask: Literal[True] | DTypeName, **keywords: Unpack[BorderKeywords]
) -> tuple[Array, Array]: ...
def collate(
    tensors: Iterable[ArrayLike],
    *,
    fit: FitLike | None = None,
    axes: Axes | None = None,
    mode: str | None = None,
    pad_value: Value | None = None,
    real_pad_value: Value | None = None,
    channel_values: Values | None = None,
    mask: bool | DTypeName | None = None,
    quantization: QuantizationLike | None = None,
    dtype: DTypeName | None = None,
    backend: str | None = None,
    threads: int | None = None,
    **unknown: Never,
) -> Array | tuple[Array, Array]:
    """Pad the items to one shape and stack them on a new first axis.

    Returns the batch; with `mask=True` or `mask=DTYPE`, the batch and the mask, which is 1 where the content lies.
    """
    border = (fit, axes, mode, pad_value, real_pad_value, channel_values)
    request = _requests((*border, mask, quantization, backend, threads), unknown)
    items: tuple[Any, ...] = tuple(tensors)
    found = _native.item_shapes(items)
    element = found and find_dtype(items[0].dtype if dtype is None else dtype)
    if not found or not element or items[0].dtype != element.numpy:
        items = to_arrays(items, dtype)
        element, shapes = find_dtype(items[0].dtype), shapes_of([item.shape for item in items])
    else:
        shapes = Shapes(*found)
    if dtype is None and request.quantization is None:
        first = Descriptor(element.name, items[0].shape)
    else:
        first = describe(element.name if dtype is None else dtype, items[0].shape, request.quantization)
    batch = request.collation.apply(first, shapes)
    tensor = _stack(batch.tensor, items, request.options)
    return tensor if batch.mask is None else (tensor, _stack(batch.mask, batch.mask_items(), request.options))


def _stack(stack: Stack, items: Sequence[Array], options: BackendOptions) -> Array:
    out = allocate(stack.output)
    local_registry().run(
        options.backend, out.nbytes // len(items), lambda on: on.run_batch(stack.plan, items, out), options.threads
    )
    return out
