"""`padserve.torch.tile` and `padserve.torch.untile`."""

import math
from functools import partial
from typing import Never

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from padserve.api.keywords import BackendOptions, named_arguments
from padserve.api.tiles import join_tiles, plan_tiles
from padserve.api.types import Axes, DTypeName, QuantizationLike, Value, Values
from padserve.core.batch import Stack
from padserve.core.descriptor import Descriptor
from padserve.torch.gradients import differentiable, tracks_gradients
from padserve.torch.running import gather
from padserve.torch.tensors import deliver, readable, to_tensor, untraced


@untraced
def tile(
    x: Tensor | ArrayLike,
    size: Axes,
    *,
    halo: Axes | None = 0,
    axes: Axes | None = None,
    mode: str | None = "constant",
    pad_value: Value | None = None,
    real_pad_value: Value | None = None,
    channel_values: Values | None = None,
    channel_axis: int | None = None,
    quantization: QuantizationLike | None = None,
    dtype: DTypeName | None = None,
    backend: str | None = None,
    threads: int | None = None,
    out: Tensor | None = None,
    **unknown: Never,
) -> Tensor:
    """`padserve.tile` for a tensor, on its own device. Gradients flow through it."""
    fields = named_arguments(locals(), but=("x", "out"))
    source = readable(to_tensor(x, dtype, "x"), "x")
    stack, options = plan_tiles(fields, source.dtype, source.shape)
    if not tracks_gradients([source]):
        return gather((source,)).fill(stack, options, out)
    adjoint = partial(_adjoint, stack, options, source.shape)
    return deliver(differentiable(lambda tensor: gather((tensor,)).fill(stack, options), adjoint, [source]), out)


def _adjoint(stack: Stack, options: BackendOptions, shape: torch.Size, gradient: Tensor) -> list[Tensor]:
    """Tiling the elements' own numbers shows where each went. The fill is number 0."""
    count = math.prod(shape)
    numbered = Stack(
        Descriptor("int64", stack.output.shape), stack.plan._replace(width=8, fill=bytes(8), channel_axis=-1)
    )
    places = gather((torch.arange(1, count + 1, device=gradient.device).view(shape),)).fill(numbered, options)
    return [gradient.new_zeros(count + 1).index_add(0, places.flatten(), gradient.flatten())[1:].view(shape)]


@untraced
def untile(
    tiles: Tensor | ArrayLike, shape: Axes, *, halo: Axes | None = 0, axes: Axes | None = None, scale: Axes | None = 1
) -> Tensor:
    """`padserve.untile` for a tensor, on its own device. Gradients flow through it."""
    stacked = to_tensor(tiles, field="tiles")
    fields = {"shape": shape, "halo": halo, "axes": axes, "scale": scale}
    return join_tiles(stacked, fields, stacked.new_empty, torch.permute)
