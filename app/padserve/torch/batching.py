"""`padserve.torch.collate` and `padserve.torch.pack`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal, Never, Unpack, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from padserve.api import batching
from padserve.api.arrays import batch_items, read_offsets
from padserve.api.batching import COLLATE_KEYWORDS, packed_offsets, plan_batch
from padserve.api.keywords import given
from padserve.api.mappings import MappingBatch
from padserve.api.types import (
    Axes,
    BorderKeywords,
    ByKey,
    DTypeName,
    FitLike,
    MappingKeywords,
    Mappings,
    Mask,
    NoMask,
    Pairs,
    QuantizationLike,
    Value,
    Values,
)
from padserve.core.plan import BatchPlan
from padserve.torch.gradients import adjoint_of, differentiable, tracks_gradients
from padserve.torch.running import gather
from padserve.torch.tensors import TORCH_DTYPES, deliver, element_of, from_array, to_tensor, untraced

_Items = Tensor | Iterable[Tensor | ArrayLike]


class _Keywords(BorderKeywords, total=False):
    offsets: Tensor | ArrayLike | None
    out: Tensor | None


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
    tensors: _Items, *, mask: NoMask = None, return_paddings: Literal[False] = False, **keywords: Unpack[_Keywords]
) -> Tensor: ...
@overload
def collate(
    tensors: _Items, *, mask: Mask, return_paddings: Literal[False] = False, **keywords: Unpack[_Keywords]
) -> tuple[Tensor, Tensor]: ...
@overload
def collate(
    tensors: _Items, *, mask: NoMask = None, return_paddings: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Tensor, list[Pairs]]: ...
@overload
def collate(
    tensors: _Items, *, mask: Mask, return_paddings: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Tensor, Tensor, list[Pairs]]: ...
@untraced
def collate(
    tensors: _Items | Mappings,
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
    offsets: Tensor | ArrayLike | None = None,
    out: Tensor | None = None,
    return_paddings: bool = False,
    **unknown: Never,
) -> Tensor | dict[str, Any] | tuple[Any, ...]:
    """`padserve.collate` for tensors, on their own device. Gradients flow through it.

    A `functools.partial` of it is a DataLoader's `collate_fn`.
    """
    border = (fit, axes, mode, pad_value, real_pad_value, channel_values, channel_axis)
    keywords = (*border, mask, quantization, backend, threads)
    items = batch_items(tensors, None, dtype) if offsets is None else _split(tensors, offsets, dtype)
    if set(map(type, items)) != {Tensor}:
        rest = {"dtype": dtype, "return_paddings": return_paddings, **unknown}
        fields = given(dict(zip(COLLATE_KEYWORDS, keywords, strict=True)) | rest)
        if items and isinstance(items[0], Mapping):
            by_key = MappingBatch(items, fields | given({"out": out}))
            batches = by_key.collate_each(lambda values, fields: collate(values, **fields))
            return by_key.join(batches, lambda mask: to_tensor(mask).long())  # type: ignore[no-any-return]
        if not any(issubclass(kind, Tensor) for kind in set(map(type, items))):
            return _as_tensors(batching.collate(items, **fields), out)
        items = _beside_tensors(items)
    first, found = to_tensor(items[0], dtype, "tensors.0"), gather(items)
    batch, options = plan_batch(keywords, unknown, element_of(first), tuple(first.shape), found.shapes, dtype)
    if tracks_gradients(items):
        adjoint = partial(_adjoint, batch.tensor.plan)
        results: list[Any] = [
            deliver(differentiable(lambda *_: found.fill(batch.tensor, options), adjoint, items), out)
        ]
    else:
        results = [found.fill(batch.tensor, options, out)]
    if batch.mask is not None:
        ones = first.new_ones(batch.mask.plan.axes[0, 0].tolist(), dtype=TORCH_DTYPES[batch.mask.output.dtype])
        results.append(gather((ones,)).fill(batch.mask, options))
    if return_paddings:
        results.append(batch.paddings)
    return tuple(results) if len(results) > 1 else results[0]


def _split(values: Any, offsets: Any, dtype: Any) -> tuple[Tensor, ...]:
    whole = to_tensor(values, dtype, "tensors")
    bounds = read_offsets(offsets.cpu() if isinstance(offsets, Tensor) else offsets, whole.shape)
    return whole[bounds[0] : bounds[-1]].split_with_sizes([end - start for start, end in pairwise(bounds)])


def _as_tensors(results: Any, out: Any) -> Tensor | tuple[Any, ...]:
    if not isinstance(results, tuple):
        return deliver(from_array(results), out)
    batch, *rest = results
    return _as_tensors(batch, out), *(from_array(each) if isinstance(each, np.ndarray) else each for each in rest)


def _beside_tensors(items: Sequence[Any]) -> tuple[Tensor, ...]:
    """Lists take the dtype of the tensors among them, and an empty one their inner axes and their device too."""
    model = next(item for item in items if isinstance(item, Tensor))
    return tuple(
        model.new_empty((0, *model.shape[1:]))
        if isinstance(item, list | tuple) and not item
        else to_tensor(item, None if isinstance(item, Tensor) else model.dtype, f"tensors.{index}")
        for index, item in enumerate(items)
    )


def _adjoint(batch: BatchPlan, gradient: Tensor) -> list[Tensor]:
    return [adjoint_of([plan], slot) for plan, slot in zip(batch.plans(), gradient.unbind(), strict=True)]


@untraced
def pack(batch: Tensor | ArrayLike, mask: Tensor | ArrayLike) -> tuple[Tensor, Tensor]:
    """`padserve.pack` for tensors. On CUDA it waits for the mask, which decides the result's length."""
    values, is_content = to_tensor(batch, field="batch"), to_tensor(mask, field="mask").bool()
    offsets = packed_offsets(values.shape, is_content.cpu().numpy())
    places = is_content.flatten().nonzero()[:, 0].to(values.device)
    return values.flatten(0, 1).index_select(0, places), torch.from_numpy(offsets).to(values.device)
