"""Tensors as the backends take them: NumPy views on the CPU, and addresses and a stream on CUDA."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from padserve import _native
from padserve.api.arrays import check_dtype, to_array
from padserve.api.cuda import load_cuda
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array, DType, find_dtype
from padserve.errors import InvalidRequest

if TYPE_CHECKING:
    from padserve.backends.cuda import Stream

_P = ParamSpec("_P")
_T = TypeVar("_T")
TORCH_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in DTYPES}
_ELEMENTS = {dtype: DTYPES[name] for name, dtype in TORCH_DTYPES.items()}


def element_of(tensor: Tensor) -> DType:
    return _ELEMENTS.get(tensor.dtype) or find_dtype(tensor.dtype)


def to_tensor(value: Any, dtype: Any = None, field: str = "tensor") -> Tensor:
    """`dtype` gives Python numbers their type. A tensor keeps its own, since padding never converts."""
    if not isinstance(value, Tensor):
        return from_array(to_array(value, dtype, field))
    if dtype is not None:
        check_dtype(element_of(value), dtype, field)
    return value


def from_array(array: Array) -> Tensor:
    """With no copy, if torch can share the memory."""
    element, array = find_dtype(array.dtype), np.require(array, requirements=["C", "A", "W"])
    if element.numpy.isbuiltin == 1:
        return torch.from_numpy(array.view(element.numpy))
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(TORCH_DTYPES[element.name])


def readable(tensor: Tensor, field: str) -> Tensor:
    """The tensor with its values in memory as they are: torch may leave a conjugate or a negation for later."""
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout is not torch.strided:
        raise InvalidRequest(
            f"{field} must be a dense tensor on the CPU or on CUDA, not {tensor.layout} on {tensor.device}", field
        )
    return tensor.resolve_conj().resolve_neg() if tensor.is_neg() or tensor.is_conj() else tensor


def view_of(tensor: Tensor) -> Array:
    """Of a readable CPU tensor. Unlike `Tensor.numpy`, it takes every dtype, and leaves the tensor resizable."""
    views = _native.host_views((tensor,), element_of(tensor).numpy)
    if views is None:
        raise no_memory(tensor)
    return views[0]


def no_memory(tensor: Tensor) -> InvalidRequest:
    return InvalidRequest(f"this {type(tensor).__name__} only stands for a tensor, and has no memory to read", "tensor")


def current_stream(tensor: Tensor) -> "Stream":
    device = tensor.get_device()
    # torch.cuda.current_stream takes as long as a small pad. This is the call that torch's compiled code makes.
    return _stream(device, torch._C._cuda_getCurrentRawStream(device))


@lru_cache(256)
def _stream(device: int, handle: int) -> "Stream":
    return load_cuda().Stream(device, handle, _allocate)  # type: ignore[no-any-return]


def _allocate(device: int, size: int) -> tuple[Tensor, int]:
    memory = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", device))
    return memory, memory.data_ptr()


def check_out(out: Any, like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if not isinstance(out, Tensor):
        raise InvalidRequest(f"out must be a torch tensor, not {type(out).__name__}", "out")
    if out.shape != shape or out.dtype != dtype or out.device != like.device:
        raise InvalidRequest(
            f"out must be {dtype} of shape {tuple(shape)} on {like.device}, "
            f"not {out.dtype} of shape {tuple(out.shape)} on {out.device}",
            "out",
        )


def target_for(like: Tensor, output: Descriptor, out: Any = None, starts: Any = 0, ends: Any = 0) -> Tensor:
    """What a kernel writes: `out` where it can, else a new tensor. The sources lie from `starts` to `ends`."""
    if torch._C._is_tracing():
        raise InvalidRequest("torch.jit.trace would not see this call's kernel; it can record only pad")
    dtype = TORCH_DTYPES[output.dtype]
    if out is not None:
        check_out(out, like, output.shape, dtype)
        if readable(out, "out") is out and out.is_contiguous() and not out.requires_grad:
            start = out.data_ptr()
            if not np.count_nonzero((starts < start + out.nbytes) & (start < ends)):
                torch.autograd.graph.increment_version(out)
                return out
    return like.new_empty(size=output.shape, dtype=dtype)


def deliver(result: Tensor, out: Any) -> Tensor:
    if out is None or out is result:
        return result
    check_out(out, result, result.shape, result.dtype)
    return out.copy_(result)  # type: ignore[no-any-return]


def untraced(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """`torch.compile` ends its graph at the call. As a decorator, `torch.compiler.disable` takes seconds to import."""

    @wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        chosen = torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function  # type: ignore[no-untyped-call]
        return chosen(*arguments, **keywords)

    return call
