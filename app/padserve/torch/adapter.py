"""Tensors as the backends take them: NumPy views on the CPU, and addresses and a stream on CUDA.

A list, an array or a file that a call reads for itself stays a NumPy array, and stands for a CPU tensor.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_gradtrackingtensor

from padserve._native import cuda_addresses, host_views, map_pages, tensor_shapes
from padserve.api.arrays.base import Arrays
from padserve.api.arrays.cuda import CudaAdapter, load_cuda
from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import check_dtype, to_array, to_pixels
from padserve.api.keywords import BackendOptions
from padserve.backends.base import Kernels
from padserve.core.batch import Shapes, Stack
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array, find_dtype
from padserve.core.plan import BatchPlan
from padserve.errors import InvalidRequest
from padserve.torch.gradients import batch_adjoint, differentiable, tiles_adjoint, tracks_gradients

_TORCH_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in DTYPES}
NUMPY_DTYPES = {dtype: DTYPES[name].numpy for name, dtype in _TORCH_DTYPES.items()}


class TensorAdapter(CudaAdapter):
    array_type = Tensor
    noun = "a torch tensor"

    def read(self, value: Any, dtype: Any, field: str) -> Tensor:
        if not isinstance(value, Tensor):
            return _share(np.require(to_array(value, dtype, field), requirements=["C", "A", "W"]))
        _refuse_nested(value, field)
        if dtype is not None:
            check_dtype(find_dtype(value.dtype), dtype, field)
        return value

    def readable(self, array: Tensor, field: str) -> Tensor:
        if torch._C._is_tracing():
            raise InvalidRequest("torch.jit.trace would not see this call's kernel; it can record only pad")
        _refuse_nested(array, field)
        if not (array.is_cpu or array.is_cuda) or array.layout is not torch.strided:
            raise InvalidRequest(
                f"{field} must be a dense tensor on the CPU or on CUDA, not {array.layout} on {array.device}", field
            )
        # Torch may leave a conjugate or a negation for later.
        return array.resolve_conj().resolve_neg() if array.is_neg() or array.is_conj() else array

    def pixels(self, value: Any, field: str) -> Any:
        if not isinstance(value, Tensor):
            return to_pixels(value, field)
        # A view's output is NumPy's too. NumPy asks for huge pages, which fills a large batch four times as fast.
        tensor = self.readable(value, field)
        return _view(tensor) if tensor.is_cpu else tensor

    def read_items(self, values: Arrays, dtype: Any) -> tuple[Arrays, Shapes]:
        found = tensor_shapes(values)
        if found and isinstance(values[0], Tensor) and not (values[0].is_complex() or any(map(Tensor.is_neg, values))):
            self.readable(self.read(values[0], dtype, "tensors.0"), "tensors.0")  # The others are like it.
            return values, Shapes(*found)
        if any(issubclass(kind, Tensor) for kind in set(map(type, values))):
            return super().read_items(values, dtype)
        return HOST.read_items(values, dtype)

    def check_beside(self, array: Any, first: Any, field: str) -> None:
        # NumPy's "cpu" is text, and is not equal to torch's.
        if array.device != first.device and str(array.device) != str(first.device):
            raise InvalidRequest(f"{field} is on {array.device}, but the first input on {first.device}", field)

    def check_out(self, out: Any, output: Descriptor, like: Any) -> None:
        if isinstance(out, Tensor):
            _refuse_nested(out, "out")
        super().check_out(out, output, like)

    def deliver(self, target: Any, out: Any) -> Any:
        if out is None:
            return target
        if out is target:
            torch.autograd.graph.increment_version(out)
            return out
        # A result that autograd or a compiler made has not been through `target_for`.
        self.check_out(out, Descriptor(str(target.dtype).removeprefix("torch."), tuple(target.shape)), target)
        return out.copy_(target)

    def fill(self, stack: Stack, items: Arrays, options: BackendOptions, out: Any = None) -> Any:
        fill = super().fill
        if not isinstance(items[0], Tensor) or not tracks_gradients(items):
            return fill(stack, items, options, out)
        if len(items) == stack.output.shape[0]:
            adjoint = partial(batch_adjoint, stack.plan)
        else:
            adjoint = partial(tiles_adjoint, partial(fill, options=options), stack, items[0].shape)
        return self.deliver(differentiable(lambda *tensors: fill(stack, tensors, options), adjoint, items), out)

    def dtype_named(self, name: str) -> torch.dtype:
        return _TORCH_DTYPES[name]

    def is_dense(self, out: Tensor) -> bool:
        """Autograd must see a write to a tensor that it tracks, so that takes a copy too."""
        return self.readable(out, "out") is out and out.is_contiguous() and not out.requires_grad

    def split(self, values: Tensor, bounds: list[int]) -> Arrays:
        return values[bounds[0] : bounds[-1]].split_with_sizes([end - start for start, end in pairwise(bounds)])

    def concatenate(self, items: Arrays) -> Tensor:
        tensors = [self.read(item, None, "tensors") for item in items]
        if tracks_gradients(tensors):
            return torch.cat(tensors)
        shape = (sum(map(len, tensors)), *tensors[0].shape[1:])
        return torch.cat(tensors, out=self.allocate(tensors[0], shape, tensors[0].dtype))

    def select(self, batch: Tensor, is_content: Array) -> Tensor:
        return batch.flatten(0, 1).index_select(0, self.from_host(np.flatnonzero(is_content), batch))

    def permute(self, array: Tensor, order: list[int]) -> Tensor:
        return array.permute(order)

    def convert(self, array: Tensor, dtype: str) -> Tensor:
        return array.to(_TORCH_DTYPES[dtype])

    def ones(self, like: Tensor, block: Descriptor) -> Any:
        if like.is_cpu:
            return HOST.ones(like, block)
        return like.new_ones(block.shape, dtype=_TORCH_DTYPES[block.dtype])

    def to_host(self, array: Any) -> Any:
        return _view(self.readable(array.detach().cpu(), "tensor")) if isinstance(array, Tensor) else array

    def from_host(self, array: Array, like: Tensor) -> Tensor:
        return _share(array).to(like.device)

    def allocate(self, like: Any, shape: Sequence[int], dtype: Any) -> Tensor:
        if isinstance(like, Tensor):
            return like.new_empty(size=shape, dtype=dtype)
        return _share(np.empty(shape, NUMPY_DTYPES[dtype]))

    def run_pad(self, kernels: Kernels, source: Any, target: Any, options: BackendOptions) -> None:
        if target.is_cpu:
            source, target = _views((source, target))
            HOST.run_pad(kernels, source, target, options)
        else:
            super().run_pad(kernels, source, target, options)

    def run_batch(self, plan: BatchPlan, items: Arrays, target: Any, options: BackendOptions) -> None:
        if target.is_cpu:
            HOST.run_batch(plan, _views(items), _view(target), options)
        else:
            super().run_batch(plan, items, target, options)

    def run_letterbox(
        self, kernels: list[Kernels], pictures: Sequence[Arrays], is_stack: bool, target: Any, options: BackendOptions
    ) -> None:
        if target.is_cpu:
            HOST.run_letterbox(kernels, pictures, is_stack, _view(target), options)
        else:
            super().run_letterbox(kernels, pictures, is_stack, target, options)

    def stream(self, array: Tensor) -> Any:
        device = array.get_device()
        # torch.cuda.current_stream takes as long as a small pad. This is the call that torch's compiled code makes.
        return _stream(device, torch._C._cuda_getCurrentRawStream(device))

    def address(self, array: Tensor) -> int:
        return _unwrapped(array).data_ptr()

    def strides(self, pixels: Tensor) -> tuple[int, ...]:
        return pixels.stride()

    def in_c_order(self, arrays: Arrays) -> tuple[Arrays, Array]:
        addresses = cuda_addresses(arrays)
        if addresses is None:
            arrays = tuple([_unwrapped(array.contiguous()) for array in arrays])
            addresses = cuda_addresses(arrays)
        if addresses is None:
            raise _no_memory(arrays[0])
        return arrays, addresses


class SharedTensorAdapter(TensorAdapter):
    """For a DataLoader's worker, which would otherwise copy each batch into shared memory to hand it over."""

    def allocate(self, like: Any, shape: Sequence[int], dtype: Any) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if not size or (isinstance(like, Tensor) and not like.is_cpu):
            return super().allocate(like, shape, dtype)
        storage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
        map_pages(storage.data_ptr(), size)
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)


def _share(array: Array) -> Tensor:
    element = find_dtype(array.dtype)
    if element.numpy.isbuiltin == 1:
        return torch.from_numpy(array.view(element.numpy))
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(_TORCH_DTYPES[element.name])


def _views(tensors: Arrays) -> tuple[Array, ...]:
    """NumPy views of readable CPU tensors. Unlike `Tensor.numpy`, it takes every dtype, and leaves them resizable."""
    if isinstance(tensors[0], np.ndarray):
        return tensors
    dtype = NUMPY_DTYPES.get(tensors[0].dtype) or find_dtype(tensors[0].dtype).numpy
    views = host_views(tensors, dtype) or host_views(tuple(map(_unwrapped, tensors)), dtype)
    if views is None:
        raise _no_memory(tensors[0])
    return views


def _view(tensor: Tensor) -> Array:
    return _views((tensor,))[0]


def _unwrapped(tensor: Tensor) -> Tensor:
    """Under `torch.func.grad` every tensor is a wrapper, even one that no gradient reaches, such as a mask."""
    while is_gradtrackingtensor(tensor):
        tensor = get_unwrapped(tensor)
    return tensor


def _no_memory(tensor: Tensor) -> InvalidRequest:
    return InvalidRequest(
        f"this {type(tensor).__name__} only stands for a tensor, and has no memory to read. A mask, offsets or a "
        "picture cannot come from vmap or functionalize",
        "tensor",
    )


def _refuse_nested(tensor: Tensor, field: str) -> None:
    if tensor.is_nested:
        raise InvalidRequest(f"{field} is a nested tensor, which only collate takes, as its list of items", field)


@lru_cache(256)
def _stream(device: int, handle: int) -> Any:
    return load_cuda().Stream(device, handle, _allocate_bytes)


def _allocate_bytes(device: int, size: int) -> tuple[Tensor, int]:
    memory = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", device))
    return memory, _unwrapped(memory).data_ptr()


TENSORS = TensorAdapter()
SHARED_TENSORS = SharedTensorAdapter()
