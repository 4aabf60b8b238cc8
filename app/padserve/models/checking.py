"""Finds the faults of a model's layers at load, from as much as its `[input]` fixes."""

from collections.abc import Sequence

from padserve.core.descriptor import Descriptor, TensorSpec, check_addressable, resolve_dtype
from padserve.core.dialects import DIALECTS
from padserve.core.layer import VALUE_FIELDS, Layer
from padserve.core.schema import MAX_RANK
from padserve.errors import InvalidRequest

_OPEN = -1
_USUAL_RANK = 4


def check_layers(spec: TensorSpec, layers: Sequence[Layer]) -> None:
    """Refuse what no request could make right."""
    if spec.shape is not None:
        _check_for_shape(spec, spec.shape, layers)
        return
    refusals = []
    for rank in range(MAX_RANK + 1):
        try:
            return _check_for_shape(spec, [_OPEN] * rank, layers)
        except InvalidRequest as error:
            refusals.append(error)
    # Values are checked last, so a refusal of one comes from a rank that was right.
    for refusal in reversed(refusals):
        if (refusal.field or "").endswith(VALUE_FIELDS):
            raise refusal
    # Most ranks just miss the count of amounts. A refusal that differs from theirs says more.
    telling = [refusal for refusal in refusals if "do not suit" not in refusal.message] or [refusals[_USUAL_RANK]]
    raise InvalidRequest(f"the model suits no tensor of any rank; for example, {telling[-1].message}")


def _check_for_shape(spec: TensorSpec, shape: list[int], layers: Sequence[Layer]) -> None:
    # Where the type is open, the widest stands in for it.
    try:
        dtype = resolve_dtype(spec.dtype or ("int64" if spec.quantization else "float64"), spec.quantization)
        if spec.quantization:
            spec.quantization.check(dtype, tuple(shape))
    except InvalidRequest as error:
        raise error.within("input") from None
    tensor = Descriptor(dtype.name, tuple(shape), spec.quantization)
    for index, layer in enumerate(layers):
        try:
            tensor = _apply(layer, tensor)
        except InvalidRequest as error:
            raise error.within(f"layers.{index}") from None
        check_addressable([abs(length) for length in tensor.shape], dtype)


def _apply(layer: Layer, tensor: Descriptor) -> Descriptor:
    """`Layer.apply` for a shape with open lengths, which pass any check that some length would."""
    shape = list(tensor.shape)
    axes = layer.chosen_axes(len(shape))
    if layer.fit is None:
        assert layer.paddings is not None
        dialect = DIALECTS[layer.dialect]
        pairs = dialect.pairs(layer.paddings, len(axes))
    else:
        dialect = DIALECTS["numpy"]
        pairs = layer.fit.pairs([max(length, 0) for length in shape], axes, layer.axes is not None)
    changed = []
    for position, (axis, pair) in enumerate(zip(axes, pairs, strict=True)):
        if pair != (0, 0) and (shape[axis] != _OPEN or layer.fit is None):
            changed.append(axis)
        if shape[axis] != _OPEN:
            shape[axis] = dialect.plan_axis(axis, shape[axis], pair, layer.mode).size
        elif layer.fit is not None:
            wanted = layer.fit.shape[position] if isinstance(layer.fit.shape, list) else layer.fit.shape
            shape[axis] = _OPEN if wanted in (None, _OPEN) else sum(pair)
    if layer.channel_values is not None and tensor.shape[-1:] == (_OPEN,):
        tensor = tensor._replace(shape=(*tensor.shape[:-1], len(layer.channel_values)))
    layer.stored_value(tensor, changed)
    return tensor._replace(shape=tuple(shape))
