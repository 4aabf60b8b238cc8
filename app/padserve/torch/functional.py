"""The functions of `padserve.torch`: padserve's own, with the adapter for tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from inspect import signature
from typing import Any, Literal, ParamSpec, TypeVar, Unpack, overload

from numpy.typing import ArrayLike
from torch import _C, Tensor, compiler, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils.data import get_worker_info

from padserve._native import cuda_address
from padserve.api import batching, letterboxing, tiling, unpadding
from padserve.api.graph import ConfiguredGraph
from padserve.api.keywords import spelled_out
from padserve.api.padding import configured
from padserve.api.types import (
    Amounts,
    AnyKeywords,
    Axes,
    Blend,
    ItemKeywords,
    LetterboxKeywords,
    Mappings,
    Mask,
    NoMask,
    OnePicture,
    PadKeywords,
    Pairs,
    PictureKeywords,
    SampleKeywords,
    Scale,
    TileKeywords,
    Tuples,
)
from padserve.core.dtypes import Array
from padserve.core.frames import Planes
from padserve.core.placement import Placement
from padserve.core.tiles import Tiling
from padserve.torch.adapter import NUMPY_DTYPES, SHARED_TENSORS, TENSORS, TensorAdapter
from padserve.torch.gradients import adjoint_of, differentiable, is_functionalized, is_transformed
from padserve.torch.operators import pad_in_graph

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Pairs = Sequence[Sequence[int]]
_Array = Tensor | ArrayLike
_Items = Tensor | Iterable[_Array]
_Picture = Tensor | Planes[Tensor] | OnePicture
_dispatch_modes, _is_tracing = _C._len_torch_dispatch_stack, _C._is_tracing


class _PadKeywords(PadKeywords, total=False):
    out: Tensor | None


class _TileKeywords(TileKeywords, total=False):
    out: Tensor | None


def _adapter_of(value: Any) -> TensorAdapter:
    return TENSORS


def _like(own: Callable[..., Any]) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """Shows the keywords of padserve's own function to `help`, and has `torch.compile` end its graph at the call."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        @wraps(function)
        def call(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
            # As a decorator, `compiler.disable` takes seconds to import.
            chosen = compiler.disable(function) if is_dynamo_compiling() else function  # type: ignore[no-untyped-call]
            return chosen(*arguments, **keywords)

        parameters = [each.replace(annotation=each.empty) for each in signature(own).parameters.values()]
        call.__signature__ = signature(function).replace(parameters=parameters)  # type: ignore[attr-defined]
        return call

    return decorate


@overload
def pad(
    tensor: _Array,
    paddings: Amounts | None = None,
    *,
    return_paddings: Literal[False] = False,
    **keywords: Unpack[_PadKeywords],
) -> Tensor: ...
@overload
def pad(
    tensor: _Array, paddings: Amounts | None = None, *, return_paddings: Literal[True], **keywords: Unpack[_PadKeywords]
) -> tuple[Tensor, Pairs]: ...
@spelled_out
def pad(
    tensor: _Array,
    paddings: Amounts | None = None,
    *,
    out: Tensor | None = None,
    return_paddings: bool = False,
    **keywords: Unpack[PadKeywords],
) -> Tensor | tuple[Tensor, Pairs]:
    """`padserve.pad` for a tensor, on its own device. Gradients flow through it, and `torch.compile` takes it whole.

    The amounts are read as NumPy's, unless `dialect="torch"` asks for those of `torch.nn.functional.pad`.
    """
    if type(tensor) is not Tensor or "dtype" in keywords or tensor.is_nested:
        tensor = TENSORS.read(tensor, keywords.get("dtype"), "tensor")
    # Whatever records a graph must see an operator, and not only an empty tensor that a kernel then fills.
    if is_dynamo_compiling() or _dispatch_modes() or _is_tracing():
        return _pad_as_operator(tensor, paddings, keywords, out, return_paddings)
    is_cpu, element = tensor.is_cpu, tensor.dtype
    run = configured(paddings, keywords, tensor.shape, NUMPY_DTYPES.get(element, element), is_cpu)
    result = None
    if (tensor.requires_grad and is_grad_enabled() and not tensor.is_meta) or forward_ad._current_level >= 0:
        result = TENSORS.deliver(_pad_with_gradient(run, TENSORS.readable(tensor, "tensor")), out)
    elif is_transformed():
        if tensor.is_meta or is_functionalized():
            return _pad_as_operator(tensor, paddings, keywords, out, return_paddings)
        result = TENSORS.deliver(_pad_with_gradient(run, TENSORS.readable(tensor, "tensor")), out)
    elif out is None and not (tensor.is_neg() or tensor.is_conj()):
        # The usual call, of a dense tensor in C order. Calls into torch are most of its time, so it makes the fewest.
        if is_cpu:
            result = run.pad_tensor(tensor)
        elif address := cuda_address(tensor):
            result = tensor.new_empty(size=run.output.shape)
            kernel = run.cuda_kernel or run.prepare_cuda()
            kernel(TENSORS.stream(tensor), address, result.data_ptr())
    if result is None:
        if tensor.is_meta:
            return _pad_as_operator(tensor, paddings, keywords, out, return_paddings)
        result = run.run_with(TENSORS, TENSORS.readable(tensor, "tensor"), out)
    return (result, run.paddings) if return_paddings else result


def _pad_with_gradient(run: ConfiguredGraph, tensor: Tensor) -> Tensor:
    plans = run.plans
    return differentiable(partial(run.run_with, TENSORS), lambda gradient: [adjoint_of(plans, gradient)], [tensor])


def _pad_as_operator(
    tensor: Tensor, amounts: Any, keywords: Mapping[str, Any], out: Any, return_paddings: bool
) -> Tensor | tuple[Tensor, Pairs]:
    padded, paddings = pad_in_graph(tensor, {"paddings": amounts, **keywords}, return_paddings)
    result: Tensor = TENSORS.deliver(padded, out)
    return (result, paddings) if return_paddings else result


@overload
def unpad(y: _Array, paddings: _Pairs, *, scale: Scale = 1, axes: Axes | None = None) -> Tensor: ...
@overload
def unpad(y: _Array, paddings: Sequence[_Pairs], *, scale: Scale = 1, axes: Axes | None = None) -> list[Tensor]: ...
@overload
def unpad(y: _Array, paddings: Tensor | Array, *, scale: Scale = 1, axes: Axes | None = None) -> Any: ...
@_like(unpadding.unpad)
def unpad(y: _Array, paddings: Any, *, scale: Scale = 1, axes: Axes | None = None) -> Tensor | list[Tensor]:
    """`padserve.unpad` for a tensor: a view of its content, or for a batch a list of views."""
    amounts = paddings.tolist() if isinstance(paddings, Tensor) else paddings
    return unpadding.unpad(TENSORS.read(y, None, "y"), amounts, scale=scale, axes=axes)  # type: ignore[no-any-return]


@overload
def collate(
    tensors: Iterable[Any], *, return_paddings: Literal[True], **keywords: Unpack[AnyKeywords]
) -> tuple[Any, ...]: ...
@overload
def collate(tensors: Mappings, **keywords: Unpack[SampleKeywords]) -> dict[str, Any]: ...
@overload
def collate(tensors: _Items, *, mask: NoMask = None, **keywords: Unpack[ItemKeywords[Tensor]]) -> Tensor: ...
@overload
def collate(tensors: _Items, *, mask: Mask, **keywords: Unpack[ItemKeywords[Tensor]]) -> tuple[Tensor, Tensor]: ...
@overload
def collate(tensors: Tuples, **keywords: Unpack[SampleKeywords]) -> tuple[Any, ...]: ...
@_like(batching.collate)
def collate(tensors: _Items | Mappings | Tuples, **keywords: Any) -> Any:
    """`padserve.collate` for tensors, on their own device. Gradients flow through it.

    A `functools.partial` of it is a DataLoader's `collate_fn`.
    """
    adapter = TENSORS if get_worker_info() is None else SHARED_TENSORS
    return batching.collate_with(lambda _: adapter, tensors, **keywords)


@overload
def pack(batch: _Array, mask: _Array, *, return_positions: Literal[False] = False) -> tuple[Tensor, Tensor]: ...
@overload
def pack(batch: _Array, mask: _Array, *, return_positions: Literal[True]) -> tuple[Tensor, Tensor, Tensor]: ...
@_like(batching.pack)
def pack(batch: _Array, mask: _Array, *, return_positions: bool = False) -> tuple[Tensor, ...]:
    """`padserve.pack` for tensors. On CUDA it waits for the mask, which decides the result's length."""
    return batching.pack_with(_adapter_of, batch, mask, return_positions)


@overload
def tile(x: _Array, size: Axes, **keywords: Unpack[_TileKeywords]) -> Tensor: ...
@overload
def tile(
    x: _Array, size: Axes, *, return_tiling: Literal[True], **keywords: Unpack[_TileKeywords]
) -> tuple[Tensor, Tiling]: ...
@overload
def tile(
    x: _Array, size: Axes, *, return_origins: Literal[True], **keywords: Unpack[_TileKeywords]
) -> tuple[Tensor, Tensor]: ...
@overload
def tile(
    x: _Array,
    size: Axes,
    *,
    return_origins: bool = False,
    return_tiling: bool = False,
    **keywords: Unpack[_TileKeywords],
) -> Any: ...
@_like(tiling.tile)
def tile(x: _Array, size: Axes, **keywords: Any) -> Any:
    """`padserve.tile` for a tensor, on its own device. Gradients flow through it."""
    return tiling.tile_with(TENSORS, x, size, **keywords)


@_like(tiling.untile)
def untile(
    tiles: _Array,
    shape: Tiling | Axes,
    *,
    halo: Axes | None = None,
    axes: Axes | None = None,
    scale: Scale = 1,
    blend: Blend = False,
) -> Tensor:
    """`padserve.untile` for a tensor, on its own device. Gradients flow through it."""
    return tiling.untile_with(TENSORS, tiles, shape, halo=halo, axes=axes, scale=scale, blend=blend)  # type: ignore[no-any-return]


@overload
def letterbox(
    picture: _Picture, size: Axes, *, regions: None = None, **keywords: Unpack[PictureKeywords[Tensor]]
) -> tuple[Tensor, Placement]: ...
@overload
def letterbox(
    picture: _Picture, size: Axes, *, regions: Tensor | ArrayLike, **keywords: Unpack[PictureKeywords[Tensor]]
) -> tuple[Tensor, list[Placement]]: ...
@overload
def letterbox(
    picture: Sequence[_Picture], size: Axes, **keywords: Unpack[PictureKeywords[Tensor]]
) -> tuple[Tensor, list[Placement]]: ...
@overload
def letterbox(
    picture: Any,
    size: Axes,
    *,
    regions: Any = None,
    out: Any = None,
    return_mask: bool,
    **keywords: Unpack[LetterboxKeywords],
) -> tuple[Any, ...]: ...
@_like(letterboxing.letterbox)
def letterbox(
    picture: Any, size: Axes | None = None, *, regions: Any = None, out: Any = None, **keywords: Any
) -> tuple[Any, ...]:
    """`padserve.letterbox` for tensors, on their own device. Arrays and files give a CPU tensor."""
    return letterboxing.letterbox_with(_adapter_of, picture, {"size": size, **keywords}, regions, out)
