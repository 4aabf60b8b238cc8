"""What layers make of a tensor that is only partly known, as a model's `[input]` describes it."""

from collections.abc import Sequence
from itertools import takewhile

from padserve.core.descriptor import Descriptor, TensorSpec, resolve_dtype
from padserve.core.frames import Picture, array_shape
from padserve.core.layer import Layer
from padserve.core.letterbox import LetterboxFields
from padserve.core.pipeline import Planner
from padserve.core.plan import OPEN
from padserve.core.schema import MAX_RANK
from padserve.errors import InvalidRequest

USUAL_RANK = 4
Shapes = tuple[tuple[int, ...], tuple[int, ...]]


def outline(spec: TensorSpec, layers: Sequence[Layer]) -> Shapes:
    """The input's and the output's shape, with -1 for open lengths. Refuses layers that no request could suit.

    Where the rank is open too, it is the usual one for a model that takes any tensor, else the least that works.
    """
    if spec.shape is not None:
        return _outline(spec, tuple(spec.shape), layers)
    ranks = [*([] if spec.dtype else [USUAL_RANK]), *range(1, MAX_RANK + 1), 0]
    suited = [rank for rank in ranks if all(layer.suits_rank(rank) for layer in layers)]
    refusals = {}
    for rank in suited or [max([USUAL_RANK, *ranks], key=lambda rank: _layers_suited(layers, rank))]:
        try:
            return _outline(spec, (OPEN,) * rank, layers)
        except InvalidRequest as error:
            refusals[rank] = error
    # The highest rank has every axis that a quantization may name, so its refusal is about something else.
    refusal = refusals[max(refusals)]
    if suited:
        raise refusal
    raise InvalidRequest(f"the model suits no tensor of any rank; for example, {refusal.message}")


def _layers_suited(layers: Sequence[Layer], rank: int) -> int:
    return len(list(takewhile(lambda layer: layer.suits_rank(rank), layers)))


def _outline(spec: TensorSpec, shape: tuple[int, ...], layers: Sequence[Layer]) -> Shapes:
    # Where the type is open, the widest stands in for it.
    try:
        dtype = resolve_dtype(spec.dtype or ("int64" if spec.quantization else "float64"), spec.quantization)
        if spec.quantization:
            spec.quantization.check(dtype, shape)
    except InvalidRequest as error:
        raise error.within("input") from None
    steps = Planner(layers, listed=True).steps(Descriptor(dtype.name, shape, spec.quantization))
    return shape, steps[-1].output.shape


def outline_letterbox(spec: TensorSpec, letterbox: LetterboxFields) -> Shapes:
    """A letterbox's input and output shape, with -1 for open lengths. There are 3 channels unless a field says."""
    channels = 3 if letterbox.listed_channels is None else letterbox.listed_channels
    shape = array_shape(letterbox.format, (OPEN, OPEN), channels) if spec.shape is None else tuple(spec.shape)
    height, width = letterbox.visible or (2, 2)
    small = (*array_shape(letterbox.format, (height + height % 2, width + width % 2), channels), *[1] * MAX_RANK)
    example = [small[axis] if length == OPEN else length for axis, length in enumerate(shape)]
    picture = Picture.of(spec.dtype or "uint8", example, "input", letterbox.format, letterbox.visible)
    try:
        output = list(letterbox.apply([picture])[0].output.shape)
    except InvalidRequest as error:
        raise error.within("letterbox") from None
    if letterbox.multiple:
        rows = letterbox.layout == "chw"
        output[rows : rows + 2] = OPEN, OPEN
    return shape, tuple(output)
