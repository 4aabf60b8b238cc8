"""`padserve.torch.pad` and `padserve.torch.unpad`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, Never, Unpack, overload

from numpy.typing import ArrayLike
from torch import _C, Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from padserve.api import unpadding
from padserve.api.padding import PAD_KEYWORDS, configured
from padserve.api.types import (
    Amounts,
    Axes,
    DTypeName,
    FitLike,
    Layers,
    PadKeywords,
    Pairs,
    QuantizationLike,
    Scale,
    Value,
    Values,
)
from padserve.core.dtypes import Array
from padserve.core.plan import Plan
from padserve.torch.gradients import adjoint_of, differentiable
from padserve.torch.operators import pad_in_graph
from padserve.torch.running import pad_on_cuda, run_pad
from padserve.torch.tensors import deliver, to_tensor, untraced

_Pairs = Sequence[Sequence[int]]
_dispatch_modes, _is_tracing = _C._len_torch_dispatch_stack, _C._is_tracing
_is_transformed = _C._are_functorch_transforms_active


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
    if type(tensor) is not Tensor or dtype is not None:
        tensor = to_tensor(tensor, dtype)
    # Whatever records a graph must see an operator, and not only an empty tensor that a kernel then fills.
    if is_dynamo_compiling() or _dispatch_modes() or _is_tracing():
        return _pad_as_operator(tensor, keywords, unknown, out, return_paddings)
    run = configured(keywords, unknown, tensor.shape, tensor.dtype, dtype)
    result = None
    if (tensor.requires_grad and is_grad_enabled() and not tensor.is_meta) or forward_ad._current_level >= 0:
        result = deliver(differentiable(partial(run_pad, run), partial(_adjoint, run.plans), [tensor]), out)
    elif _is_transformed():
        return _pad_as_operator(tensor, keywords, unknown, out, return_paddings)
    elif out is None and not (tensor.is_neg() or tensor.is_conj()):
        # The usual call. Either way gives None for a tensor that is not dense and in C order.
        result = run.pad_tensor(tensor) if tensor.is_cpu else pad_on_cuda(run, tensor)
    if result is None:
        if tensor.is_meta:
            return _pad_as_operator(tensor, keywords, unknown, out, return_paddings)
        result = run_pad(run, tensor, out)
    return (result, run.paddings) if return_paddings else result


def _pad_as_operator(
    tensor: Tensor, keywords: tuple[Any, ...], unknown: Mapping[str, Any], out: Any, return_paddings: bool
) -> Tensor | tuple[Tensor, Pairs]:
    result, paddings = pad_in_graph(tensor, dict(zip(PAD_KEYWORDS, keywords, strict=True), **unknown), return_paddings)
    return (deliver(result, out), paddings) if return_paddings else deliver(result, out)


def _adjoint(plans: Sequence[Plan], gradient: Tensor) -> list[Tensor]:
    return [adjoint_of(plans, gradient)]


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
@untraced
def unpad(y: Tensor | ArrayLike, paddings: Any, *, scale: Scale = 1, axes: Axes | None = None) -> Tensor | list[Tensor]:
    """`padserve.unpad` for a tensor: a view of its content, or for a batch a list of views."""
    amounts = paddings.tolist() if isinstance(paddings, Tensor) else paddings
    return unpadding.unpad(to_tensor(y, field="y"), amounts, scale=scale, axes=axes)  # type: ignore[no-any-return]
