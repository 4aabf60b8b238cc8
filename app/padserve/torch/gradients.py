"""The adjoint of a plan, in torch's own operators, so that it can be differentiated again."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad
from torch.nn.functional import pad

from padserve.core.batch import Stack
from padserve.core.descriptor import Descriptor
from padserve.core.plan import Axis, BatchPlan, Mode, Plan

Adjoint = Callable[[Tensor], Sequence[Tensor]]
"""From the output's gradient to each input's."""
is_transformed = torch._C._are_functorch_transforms_active
"""Whether the call is under a transform of `torch.func`, whose tensors wrap those that have the memory."""


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(compute: Callable[..., Tensor], adjoint: Adjoint, *tensors: Tensor) -> Tensor:
        return compute(*tensors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.adjoint = inputs[1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.adjoint(gradient)

    @staticmethod
    def vmap(
        info: Any, dims: Sequence[int | None], compute: Callable[..., Tensor], adjoint: Adjoint, *tensors: Tensor
    ) -> tuple[Tensor, int]:
        """One call for each entry of the mapped axis."""
        entries = [
            [tensor] * info.batch_size if dim is None else tensor.unbind(dim)
            for tensor, dim in zip(tensors, dims[2:], strict=True)
        ]
        return torch.stack([differentiable(compute, adjoint, each) for each in zip(*entries, strict=True)]), 0


def is_functionalized() -> bool:
    """`torch.func.functionalize` is the one transform that cannot take `differentiable`."""
    return any(level.key() == TransformType.Functionalize for level in get_interpreter_stack() or [])


def tracks_gradients(tensors: Sequence[Tensor]) -> bool:
    """Whether autograd must see a call on these tensors, which have one dtype.

    Forward mode counts too, so that torch refuses it and no tangent is dropped unseen.
    """
    if is_transformed():  # The outermost wrapper cannot say what the transforms around it track.
        return True
    if not (tensors[0].is_floating_point() or tensors[0].is_complex()):
        return False
    return (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)) or forward_ad._current_level >= 0


def differentiable(compute: Callable[..., Tensor], adjoint: Adjoint, tensors: Sequence[Tensor]) -> Tensor:
    """`compute(*tensors)`, which autograd cannot see into. `adjoint` lives as long as the graph does."""
    return _Linear.apply(compute, adjoint, *tensors)  # type: ignore[no-any-return, no-untyped-call]


def adjoint_of(plans: Sequence[Plan], gradient: Tensor) -> Tensor:
    """Each input element gets the sum of the gradients of its copies. The result may be a view."""
    for plan in reversed(plans):
        if not plan.output_bytes:
            return gradient.new_zeros(plans[0].input_shape)
        for dim, (axis, gap) in enumerate(zip(plan.axes, plan.gaps or [0] * len(plan.axes), strict=True)):
            if not axis.is_untouched:
                gradient = _along(dim, plan.mode, axis, gap, gradient)
    return gradient


def batch_adjoint(batch: BatchPlan, gradient: Tensor) -> list[Tensor]:
    return [adjoint_of([plan], slot) for plan, slot in zip(batch.plans(), gradient.unbind(), strict=True)]


def tiles_adjoint(fill: Callable[..., Tensor], stack: Stack, shape: torch.Size, gradient: Tensor) -> list[Tensor]:
    """Tiling the elements' own numbers, with `fill`, shows where each went. The border is number 0."""
    count = math.prod(shape)
    plan = stack.plan._replace(width=8, fill=bytes(8), channel_axis=-1)
    numbers = torch.arange(1, count + 1, device=gradient.device).view(shape)
    places = fill(Stack(Descriptor("int64", stack.output.shape), plan), (numbers,))
    return [gradient.new_zeros(count + 1).index_add(0, places.flatten(), gradient.flatten())[1:].view(shape)]


def _along(dim: int, mode: Mode, axis: Axis, gap: int, gradient: Tensor) -> Tensor:
    shown = axis.clipped()
    end = shown.before + shown.kept * (gap + 1)
    result = gradient[(slice(None),) * dim + (slice(shown.before, end, gap + 1),)]
    if mode == "constant" and shown.kept == axis.length:
        return result
    result = pad(result, [0, 0] * (gradient.ndim - 1 - dim) + [shown.start, axis.length - shown.start - shown.kept])
    for first, stop in ((0, shown.before), (end, axis.size)):
        if mode != "constant" and first < stop:
            sources = axis.sources(mode, torch.arange(first, stop, device=gradient.device))
            result.index_add_(dim, sources, gradient.narrow(dim, first, stop - first))
    return result
