"""The functions of `padserve.torch`: padserve's own, with the adapter for tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from inspect import signature
from typing import Any, Literal, Never, ParamSpec, TypeVar, Unpack, overload

from numpy.typing import ArrayLike
from torch import _C, Tensor, compiler, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils.data import get_worker_info

from padserve._native import cuda_address
from padserve.api import batching, letterboxing, tiling, unpadding
from padserve.api.graph import ConfiguredGraph
from padserve.api.keywords import given
from padserve.api.padding import PAD_KEYWORDS, configured
from padserve.api.types import (
    Amounts,
    Axes,
    BorderKeywords,
    DTypeName,
    FitLike,
    Layers,
    LetterboxKeywords,
    MappingKeywords,
    Mappings,
    Mask,
    NoMask,
    OnePicture,
    PadKeywords,
    Pairs,
    QuantizationLike,
    Samples,
    Scale,
    TileKeywords,
    TupleKeywords,
    TuplePaddings,
    Value,
    Values,
)
from padserve.core.dtypes import Array
from padserve.core.frames import Planes
from padserve.core.placement import Placement
from padserve.torch.adapter import NUMPY_DTYPES, SHARED_TENSORS, TENSORS, TensorAdapter
from padserve.torch.gradients import adjoint_of, differentiable, is_functionalized, is_transformed
from padserve.torch.operators import pad_in_graph

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Pairs = Sequence[Sequence[int]]
_Items = Tensor | Iterable[Tensor | ArrayLike]
_Picture = Tensor | Planes[Tensor] | OnePicture
_dispatch_modes, _is_tracing = _C._len_torch_dispatch_stack, _C._is_tracing


class _Keywords(BorderKeywords, total=False):
    offsets: Tensor | ArrayLike | None
    tuples: Literal[False] | None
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
    tensor: Tensor | ArrayLike,
    paddings: Amounts | None = None,
    *,
    out: Tensor | None = None,
    return_paddings: Literal[False] = False,
    **keywords: Unpack[PadKeywords],
) -> Tensor: ...
@overload
def pad(
    tensor: Tensor | ArrayLike,
    paddings: Amounts | None = None,
    *,
    out: Tensor | None = None,
    return_paddings: Literal[True],
    **keywords: Unpack[PadKeywords],
) -> tuple[Tensor, Pairs]: ...
def pad(
    tensor: Tensor | ArrayLike,
    paddings: Amounts | None = None,
    *,
    fit: FitLike | None = None,
    axes: Axes | None = None,
    dialect: str | None = None,
    mode: str | None = None,
    pad_value: Value | None = None,
    real_pad_value: Value | None = None,
    channel_values: Values | None = None,
    channel_axis: int | None = None,
    layers: Layers | None = None,
    quantization: QuantizationLike | None = None,
    dtype: DTypeName | None = None,
    backend: str | None = None,
    threads: int | None = None,
    out: Tensor | None = None,
    return_paddings: bool = False,
    **unknown: Never,
) -> Tensor | tuple[Tensor, Pairs]:
    """`padserve.pad` for a tensor, on its own device. Gradients flow through it, and `torch.compile` takes it whole.

    The amounts are read as NumPy's, unless `dialect="torch"` asks for those of `torch.nn.functional.pad`.
    """
    keywords = (
        paddings, fit, axes, dialect, mode, pad_value, real_pad_value, channel_values, channel_axis,
        layers, quantization, dtype, backend, threads,
    )  # fmt: skip
    if type(tensor) is not Tensor or dtype is not None or tensor.is_nested:
        tensor = TENSORS.read(tensor, dtype, "tensor")
    # Whatever records a graph must see an operator, and not only an empty tensor that a kernel then fills.
    if is_dynamo_compiling() or _dispatch_modes() or _is_tracing():
        return _pad_as_operator(tensor, keywords, unknown, out, return_paddings)
    is_cpu, element = tensor.is_cpu, tensor.dtype
    run = configured(keywords, unknown, tensor.shape, NUMPY_DTYPES.get(element, element), dtype, is_cpu)
    result = None
    if (tensor.requires_grad and is_grad_enabled() and not tensor.is_meta) or forward_ad._current_level >= 0:
        result = TENSORS.deliver(_pad_with_gradient(run, TENSORS.readable(tensor, "tensor")), out)
    elif is_transformed():
        if tensor.is_meta or is_functionalized():
            return _pad_as_operator(tensor, keywords, unknown, out, return_paddings)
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
            return _pad_as_operator(tensor, keywords, unknown, out, return_paddings)
        result = run.run_with(TENSORS, TENSORS.readable(tensor, "tensor"), out)
    return (result, run.paddings) if return_paddings else result


def _pad_with_gradient(run: ConfiguredGraph, tensor: Tensor) -> Tensor:
    plans = run.plans
    return differentiable(partial(run.run_with, TENSORS), lambda gradient: [adjoint_of(plans, gradient)], [tensor])


def _pad_as_operator(
    tensor: Tensor, keywords: tuple[Any, ...], unknown: Mapping[str, Any], out: Any, return_paddings: bool
) -> Tensor | tuple[Tensor, Pairs]:
    padded, paddings = pad_in_graph(tensor, dict(zip(PAD_KEYWORDS, keywords, strict=True), **unknown), return_paddings)
    result: Tensor = TENSORS.deliver(padded, out)
    return (result, paddings) if return_paddings else result


@overload
def unpad(y: Tensor | ArrayLike, paddings: _Pairs, *, scale: Scale = 1, axes: Axes | None = None) -> Tensor: ...
@overload
def unpad(
    y: Tensor | ArrayLike, paddings: Sequence[_Pairs], *, scale: Scale = 1, axes: Axes | None = None
) -> list[Tensor]: ...
@overload
def unpad(
    y: Tensor | ArrayLike, paddings: Tensor | Array, *, scale: Scale = 1, axes: Axes | None = None
) -> Tensor | list[Tensor]: ...
@_like(unpadding.unpad)
def unpad(y: Tensor | ArrayLike, paddings: Any, *, scale: Scale = 1, axes: Axes | None = None) -> Tensor | list[Tensor]:
    """`padserve.unpad` for a tensor: a view of its content, or for a batch a list of views."""
    amounts = paddings.tolist() if isinstance(paddings, Tensor) else paddings
    return unpadding.unpad(TENSORS.read(y, None, "y"), amounts, scale=scale, axes=axes)  # type: ignore[no-any-return]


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
    tensors: _Items,
    *,
    mask: NoMask = None,
    return_paddings: Literal[False] = False,
    **keywords: Unpack[_Keywords],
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
@_like(batching.collate)
def collate(tensors: _Items | Mappings | Samples, **keywords: Any) -> Any:
    """`padserve.collate` for tensors, on their own device. Gradients flow through it.

    A `functools.partial` of it is a DataLoader's `collate_fn`.
    """
    adapter = TENSORS if get_worker_info() is None else SHARED_TENSORS
    return batching.collate_with(lambda _: adapter, tensors, **keywords)


@_like(batching.pack)
def pack(batch: Tensor | ArrayLike, mask: Tensor | ArrayLike) -> tuple[Tensor, Tensor]:
    """`padserve.pack` for tensors. On CUDA it waits for the mask, which decides the result's length."""
    return batching.pack_with(_adapter_of, batch, mask)


@overload
def tile(
    x: Tensor | ArrayLike, size: Axes, *, return_origins: Literal[False] = False, **keywords: Unpack[_TileKeywords]
) -> Tensor: ...
@overload
def tile(
    x: Tensor | ArrayLike, size: Axes, *, return_origins: Literal[True], **keywords: Unpack[_TileKeywords]
) -> tuple[Tensor, Tensor]: ...
@_like(tiling.tile)
def tile(x: Tensor | ArrayLike, size: Axes, **keywords: Any) -> Any:
    """`padserve.tile` for a tensor, on its own device. Gradients flow through it."""
    return tiling.tile_with(TENSORS, x, size=size, **given(keywords))


@_like(tiling.untile)
def untile(
    tiles: Tensor | ArrayLike,
    shape: Axes,
    *,
    halo: Axes | None = 0,
    axes: Axes | None = None,
    scale: Scale = 1,
    blend: bool | None = False,
) -> Tensor:
    """`padserve.untile` for a tensor, on its own device. Gradients flow through it."""
    return tiling.untile_with(TENSORS, tiles, shape=shape, halo=halo, axes=axes, scale=scale, blend=blend)  # type: ignore[no-any-return]


@overload
def letterbox(
    picture: _Picture,
    size: Axes,
    *,
    regions: None = None,
    out: Tensor | None = None,
    **keywords: Unpack[LetterboxKeywords],
) -> tuple[Tensor, Placement]: ...
@overload
def letterbox(
    picture: _Picture,
    size: Axes,
    *,
    regions: Tensor | ArrayLike,
    out: Tensor | None = None,
    **keywords: Unpack[LetterboxKeywords],
) -> tuple[Tensor, list[Placement]]: ...
@overload
def letterbox(
    picture: Sequence[_Picture], size: Axes, *, out: Tensor | None = None, **keywords: Unpack[LetterboxKeywords]
) -> tuple[Tensor, list[Placement]]: ...
@_like(letterboxing.letterbox)
def letterbox(picture: _Picture | Sequence[_Picture], size: Axes | None = None, **keywords: Any) -> Any:
    """`padserve.letterbox` for tensors, on their own device. Arrays and files give a CPU tensor."""
    return letterboxing.letterbox_with(_adapter_of, picture, size=size, **keywords)
