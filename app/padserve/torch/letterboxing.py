"""`padserve.torch.letterbox`."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Never, Unpack, overload

import numpy as np
from torch import Tensor
from torch.autograd.graph import increment_version

from padserve.api import letterboxing
from padserve.api.arrays import check_backend
from padserve.api.cuda import load_cuda
from padserve.api.keywords import named_arguments
from padserve.api.letterboxing import plan_letterbox, stack_of
from padserve.api.types import Axes, DTypeName, File, LetterboxKeywords, PerChannel, Pixels, QuantizationLike
from padserve.core.letterbox import Picture
from padserve.core.placement import Placement
from padserve.errors import InvalidRequest
from padserve.torch.running import check_one_device
from padserve.torch.tensors import (
    current_stream,
    deliver,
    element_of,
    from_array,
    readable,
    target_for,
    untraced,
    view_of,
)

_Picture = Tensor | Pixels | File


@overload
def letterbox(
    picture: _Picture, size: Axes, *, out: Tensor | None = None, **keywords: Unpack[LetterboxKeywords]
) -> tuple[Tensor, Placement]: ...
@overload
def letterbox(
    picture: Sequence[_Picture], size: Axes, *, out: Tensor | None = None, **keywords: Unpack[LetterboxKeywords]
) -> tuple[Tensor, list[Placement]]: ...
@untraced
def letterbox(
    picture: _Picture | Sequence[_Picture],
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
    out: Tensor | None = None,
    **unknown: Never,
) -> tuple[Tensor, Placement | list[Placement]]:
    """`padserve.letterbox` for tensors, on their own device. Arrays and files give a CPU tensor."""
    fields = named_arguments(locals(), but=("picture", "out"))
    is_list = isinstance(picture, list | tuple)
    given: Any = picture if is_list else [picture]
    if any(isinstance(each, Tensor) and each.is_cuda for each in given):
        return _on_cuda(given, is_list, fields, out)
    pixels: Any = [view_of(readable(each, "picture")) if isinstance(each, Tensor) else each for each in given]
    if isinstance(out, Tensor) and out.is_cpu and not out.requires_grad and readable(out, "out") is out:
        increment_version(out)
        return out, letterboxing.letterbox(pixels if is_list else pixels[0], **fields, out=view_of(out))[1]
    result, placed = letterboxing.letterbox(pixels if is_list else pixels[0], **fields)
    return deliver(from_array(result), out), placed


def _on_cuda(
    tensors: Sequence[Any], is_list: bool, fields: dict[str, Any], out: Any
) -> tuple[Tensor, Placement | list[Placement]]:
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise InvalidRequest("some pictures are on a device and some are not", "picture")
    check_one_device(tensors, "picture")
    names = [f"picture.{index}" for index in range(len(tensors))] if is_list else ["picture"]
    tensors = list(map(readable, tensors, names))
    is_stack = not is_list and tensors[0].ndim == 4
    if is_stack and not len(tensors[0]):
        raise InvalidRequest("picture is empty; a batch needs at least one", "picture")
    pictures = [
        Picture.of(element_of(t).name, t.shape[is_stack:], name) for t, name in zip(tensors, names, strict=True)
    ]
    boxes, options = plan_letterbox(fields, tuple(pictures))
    check_backend(options.backend, "cuda", "a CUDA tensor")
    output, placed = stack_of(boxes, len(tensors[0]) if is_stack else len(tensors) if is_list else None)
    cuda, starts = load_cuda(), [tensor.data_ptr() for tensor in tensors]
    if is_stack:
        step, *strides = tensors[0].stride()
        groups = [cuda.Pictures(boxes[0].plan, tuple(strides), [starts[0] + n * step for n in range(len(tensors[0]))])]
    else:
        kinds = [(box.plan, tensor.stride()) for box, tensor in zip(boxes, tensors, strict=True)]
        runs = groupby(range(len(kinds)), kinds.__getitem__)
        groups = [cuda.Pictures(*kind, [starts[index] for index in indices]) for kind, indices in runs]
    ends = 0 if out is None else np.array(list(map(_end_of, tensors)))
    target = target_for(tensors[0], output, out, np.array(starts), ends)
    cuda.letterbox(current_stream(target), groups, target.data_ptr())
    return deliver(target, out), placed


def _end_of(pixels: Tensor) -> int:
    return pixels.data_ptr() + 1 + sum((n - 1) * step for n, step in zip(pixels.shape, pixels.stride(), strict=True))
