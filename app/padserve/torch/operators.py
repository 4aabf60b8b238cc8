"""`pad` as an operator of `torch.library`, for `torch.compile` and whatever else records a graph.

An operator takes no dict, so the keywords travel as the text of one. Each of the amounts in it is an index into a list
beside it, whose entries may depend on a length that the compiler has left open.
"""

import ast
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from padserve.api.graph import ConfiguredGraph
from padserve.api.padding import configured, parse_pad
from padserve.core.dialects import DIALECTS
from padserve.core.dtypes import find_dtype
from padserve.core.fit import Fit
from padserve.core.layer import Layer
from padserve.core.paddings import Paddings
from padserve.core.quantization import Quantization
from padserve.core.schema import read_integer
from padserve.torch.adapter import TENSORS
from padserve.torch.gradients import adjoint_of

_FIELDS = [(schema, tuple(schema.model_fields)) for schema in (Layer, Fit, Quantization)]


def pad_in_graph(tensor: Tensor, keywords: Mapping[str, Any], return_paddings: bool) -> tuple[Tensor, Any]:
    amounts = [0]  # An axis that a dialect leaves out gets the amount 0, so that must be index 0 too.
    text = _spell(keywords, amounts, False)
    result = torch.ops.padserve.pad(tensor, text, amounts)
    flat = torch.ops.padserve.paddings(tensor, text, amounts) if return_paddings else []
    pairs = [[flat[index], flat[index + 1]] for index in range(0, len(flat), 2)]
    if not return_paddings or _is_exporting():  # An exported program can return only plain lists.
        return result, pairs
    return result, Paddings.of(pairs, tuple(result.shape))


def _is_exporting() -> bool:
    """PyTorch 2.11's compiler takes `is_exporting()` for true in any graph, so it is told to really call this."""
    return torch.compiler.is_exporting()


# As `assume_constant_result` does, which would import the whole compiler at once.
_is_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _spell(value: Any, amounts: list[int], is_amount: bool) -> str:
    """A Python literal. The compiler runs this too, and so comes to guard each value."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar  # It is slow to import.

    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, torch.dtype):
        value = str(value).removeprefix("torch.")
    elif isinstance(value, np.dtype | type):
        value = find_dtype(value).name
    for schema, names in _FIELDS:
        if isinstance(value, schema):
            value = {name: getattr(value, name) for name in names}
    if isinstance(value, Mapping):
        given = [(key, entry) for key, entry in value.items() if entry is not None]
        entries = [f"{key!r}:{_spell(entry, amounts, is_amount or key == 'paddings')}," for key, entry in given]
        return "{" + "".join(entries) + "}"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "[" + "".join([_spell(entry, amounts, is_amount) + "," for entry in value]) + "]"
    if is_amount:
        amounts.append(value if type(value) in (int, torch.SymInt) else read_integer(value))
        return repr(len(amounts) - 1)
    if isinstance(value, complex):
        return _spell([value.real, value.imag], amounts, False)
    if isinstance(value, int | float | torch.SymInt | torch.SymFloat):
        value = guard_scalar(value)
    return repr(str(value) if isinstance(value, float) and not math.isfinite(value) else value)


def _with_amounts(value: Any, amounts: Sequence[int], is_amount: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _with_amounts(entry, amounts, is_amount or key == "paddings") for key, entry in value.items()}
    if isinstance(value, list):
        return [_with_amounts(entry, amounts, is_amount) for entry in value]
    return amounts[value] if is_amount else value


@lru_cache(256)
def _configured(keywords: str, amounts: tuple[int, ...], shape: tuple[int, ...], element: Any) -> ConfiguredGraph:
    fields = _with_amounts(ast.literal_eval(keywords), amounts)
    return configured(fields.pop("paddings", None), fields, shape, element)


def _outline(shape: Sequence[int], keywords: str, amounts: Sequence[int]) -> tuple[list[int], list[int]]:
    """The output's shape and the flat paddings, for lengths that may be symbols. The checks wait for the real call."""
    lengths, totals = list(shape), [0] * (2 * len(shape))
    for layer in parse_pad(ast.literal_eval(keywords)).layers:
        axes, rows = layer.chosen_axes(len(shape)), layer.paddings
        if layer.fit is not None:
            targets = layer.fit.targets(lengths, axes, layer.axes is not None)
            pairs = [layer.fit.pair(lengths[axis], target) for axis, target in zip(axes, targets, strict=True)]
        else:
            assert rows is not None
            pairs = [(amounts[low], amounts[high]) for low, high in DIALECTS[layer.dialect].arranged(rows, len(axes))]
        for index, (axis, (before, after)) in enumerate(zip(axes, pairs, strict=True)):
            if layer.fit is None and DIALECTS[layer.dialect].has_interior:
                lengths[axis] += torch.sym_max(lengths[axis] - 1, 0) * amounts[rows[index][2]]  # type: ignore[index, no-untyped-call]
            lengths[axis] += before + after
            totals[2 * axis] += before
            totals[2 * axis + 1] += after
    return lengths, totals


@torch.library.custom_op("padserve::pad", mutates_args=())
def _pad(tensor: Tensor, keywords: str, amounts: Sequence[int]) -> Tensor:
    run = _configured(keywords, tuple(amounts), tensor.shape, tensor.dtype)
    return run.run_with(TENSORS, TENSORS.readable(tensor, "tensor"))  # type: ignore[no-any-return]


@torch.library.custom_op("padserve::pad_backward", mutates_args=())
def _pad_backward(gradient: Tensor, shape: Sequence[int], keywords: str, amounts: Sequence[int]) -> Tensor:
    result = adjoint_of(_configured(keywords, tuple(amounts), tuple(shape), gradient.dtype).plans, gradient)
    is_view = result.untyped_storage() is gradient.untyped_storage()  # An operator must return memory of its own.
    return result.clone(memory_format=torch.contiguous_format) if is_view else result.contiguous()


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.arguments = (inputs[0].shape, *inputs[1:])


_pad.register_fake(lambda tensor, *rest: tensor.new_empty(_outline(tensor.shape, *rest)[0]))
_pad.register_autograd(
    lambda ctx, gradient: (_pad_backward(gradient, *ctx.arguments), None, None), setup_context=_remember
)
_pad_backward.register_fake(lambda gradient, shape, *rest: gradient.new_empty(shape))

torch.library.define("padserve::paddings", "(Tensor tensor, str keywords, SymInt[] amounts) -> SymInt[]")
torch.library.impl(
    "padserve::paddings", "CompositeImplicitAutograd", lambda tensor, *rest: _outline(tensor.shape, *rest)[1]
)
