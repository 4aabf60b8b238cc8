"""Runs plans on tensors, on whichever device those are. Nothing here knows of gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from padserve import _native
from padserve.api.arrays import check_backend
from padserve.api.batching import fill_stack
from padserve.api.cuda import load_cuda
from padserve.api.graph import ConfiguredGraph
from padserve.api.keywords import BackendOptions
from padserve.core.batch import Shapes, Stack, check_alike, shapes_of
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest
from padserve.torch.tensors import current_stream, deliver, element_of, no_memory, readable, target_for, view_of


def pad_on_cuda(run: ConfiguredGraph, tensor: Tensor) -> Tensor | None:
    """As `run_pad`, with the fewest calls into torch, since those are most of a small pad's time."""
    address = _native.cuda_address(tensor)
    if not address:
        return None
    target = tensor.new_empty(size=run.output.shape)
    run.on_cuda(current_stream(tensor), address, target.data_ptr())
    return target


def run_pad(run: ConfiguredGraph, tensor: Tensor, out: Any = None) -> Tensor:
    source = readable(tensor, "tensor")
    if source.is_cpu:
        target = target_for(source, run.output, out)
        run(view_of(source), view_of(target))
    else:
        source = source.contiguous()
        start = _native.cuda_address(source)
        if not start and source.numel():
            raise no_memory(source)
        target = target_for(source, run.output, out, start, start + source.nbytes)
        run.on_cuda(current_stream(source), start, target.data_ptr())
    return deliver(target, out)


class _HostItems:
    def __init__(self, first: Tensor, arrays: tuple[Array, ...]) -> None:
        self._first, self._arrays = first, arrays
        found = _native.item_shapes(self._arrays)
        self.shapes = Shapes(*found) if found else shapes_of([array.shape for array in self._arrays])

    def fill(self, stack: Stack, options: BackendOptions, out: Any = None) -> Tensor:
        target = target_for(self._first, stack.output, out)
        fill_stack(stack, self._arrays * (stack.output.shape[0] // len(self._arrays)), options, view_of(target))
        return deliver(target, out)


class _CudaItems:
    def __init__(self, tensors: Sequence[Tensor], layouts: Array) -> None:
        self._tensors, self._addresses, lengths = tensors, layouts[0], layouts[1:]
        self.shapes = Shapes(lengths.T, lengths.min(axis=1).tolist(), lengths.max(axis=1).tolist())

    def fill(self, stack: Stack, options: BackendOptions, out: Any = None) -> Tensor:
        check_backend(options.backend, "cuda", "a CUDA tensor")
        first, starts = self._tensors[0], self._addresses
        ends = 0 if out is None else starts + self.shapes.each.prod(axis=1) * first.itemsize
        target = target_for(first, stack.output, out, starts, ends)
        if stack.output.size:
            addresses = starts if len(starts) > 1 else np.repeat(starts, stack.output.shape[0])
            load_cuda().pad_batch(current_stream(first), stack.plan, addresses, target.data_ptr())
        return deliver(target, out)


def gather(tensors: tuple[Tensor, ...]) -> _HostItems | _CudaItems:
    """Tensors that are alike but for their shapes. `fill` pads one into each slot, or the only one into them all."""
    if not tensors[0].is_complex() and not any(map(Tensor.is_neg, tensors)) and (found := _as_they_are(tensors)):
        return found
    tensors = tuple(readable(tensor, f"tensors.{index}") for index, tensor in enumerate(tensors))
    check_alike([Descriptor(element_of(tensor).name, tuple(tensor.shape)) for tensor in tensors])
    check_one_device(tensors, "tensors")
    if found := _as_they_are(tuple(tensor.contiguous() if tensor.is_cuda else tensor for tensor in tensors)):
        return found
    raise no_memory(tensors[0])


def _as_they_are(tensors: tuple[Tensor, ...]) -> _HostItems | _CudaItems | None:
    if tensors[0].is_cuda:
        return None if (layouts := _native.device_layouts(tensors)) is None else _CudaItems(tensors, layouts)
    arrays = _native.host_views(tensors, element_of(tensors[0]).numpy)
    return _HostItems(tensors[0], arrays) if arrays else None


def check_one_device(tensors: Sequence[Tensor], field: str) -> None:
    first = tensors[0].device
    for index, tensor in enumerate(tensors):
        if tensor.device != first:
            raise InvalidRequest(f"{field}.{index} is on {tensor.device}, but {field}.0 on {first}", f"{field}.{index}")
