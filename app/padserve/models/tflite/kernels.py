"""The small TFLite operators that converters leave between constants and a pad, in NumPy.

The schema's package has no interpreter. Tensors are masked arrays, so a shape with an open batch length still gives
up its other lengths. A kernel raises on arguments that make no sense, and its result then counts as unknown.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tflite

from padserve.models.limits import is_small


class Kernel(NamedTuple):
    run: Callable[..., Any]
    """Takes the options, then the inputs. Gives the output, or a list of them."""
    options: Any = None
    """The class of the options table."""


_ACTIVATION_RANGES = {
    tflite.ActivationFunctionType.RELU: (0, None),
    tflite.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
    tflite.ActivationFunctionType.RELU6: (0, 6),
}


def _integers(tensor: Any) -> list[int]:
    return [int(entry) for entry in tensor.ravel().tolist()]  # A masked entry is None, and raises.


def _small(lengths: Iterable[int]) -> tuple[int, ...]:
    """The shape of a result, checked before it is made."""
    shape = tuple(lengths)
    if not is_small(shape):
        raise ValueError("too large to work out")
    return shape


def _elementwise(function: Callable[..., Any], options: Any = None) -> Kernel:
    def run(given: Any, *inputs: Any) -> Any:
        _small(np.broadcast_shapes(*(tensor.shape for tensor in inputs)))
        result = function(*inputs)
        activation = given.FusedActivationFunction() if given else tflite.ActivationFunctionType.NONE
        return np.ma.clip(result, *_ACTIVATION_RANGES[activation]) if activation else result

    return Kernel(run, options)


def _divide(left: Any, right: Any) -> Any:
    return left / right if left.dtype.kind == "f" else (left - np.ma.fmod(left, right)) // right


def _broadcast(tensor: Any, shape: Any) -> Any:
    lengths = _small(_integers(shape))
    return np.ma.MaskedArray(np.broadcast_to(tensor, lengths), np.broadcast_to(np.ma.getmaskarray(tensor), lengths))


def _reshape(options: Any, tensor: Any, shape: Any = None) -> Any:
    if shape is None or shape.ndim != 1:
        _small([options.NewShapeLength()])
        shape = options.NewShapeAsNumpy()
    return tensor.reshape(_integers(shape))


def _squeeze(options: Any, tensor: Any) -> Any:
    if not options or not _small([options.SqueezeDimsLength()])[0]:
        return tensor.squeeze()
    return tensor.squeeze(tuple(_integers(options.SqueezeDimsAsNumpy())))


def _slice(_: Any, tensor: Any, begin: Any, size: Any) -> Any:
    spans = zip(_integers(begin), _integers(size), strict=True)
    return tensor[tuple(slice(start, None if count == -1 else start + count) for start, count in spans)]


def _strided_slice(options: Any, tensor: Any, begin: Any, end: Any, strides: Any) -> Any:
    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(*map(_integers, (begin, end, strides)), strict=True)):
        bit = 1 << axis
        if options.EllipsisMask() & bit:
            index.append(...)
        elif options.NewAxisMask() & bit:
            index.append(None)
        elif options.ShrinkAxisMask() & bit:
            index.append(0 if options.BeginMask() & bit else start)
        else:
            first = None if options.BeginMask() & bit else start
            last = None if options.EndMask() & bit else stop + (start if options.Offset() else 0)
            index.append(slice(first, last, step))
    return tensor[tuple(index)]


def _gather(options: Any, tensor: Any, indices: Any) -> Any:
    axis = options.Axis() if options else 0
    if options and options.BatchDims():
        raise ValueError("batched gathers are not worked out")
    _small([tensor.size // max(tensor.shape[axis], 1), indices.size])
    return tensor.take(np.array(_integers(indices), np.int64).reshape(indices.shape), axis)


def _tile(_: Any, tensor: Any, multiples: Any) -> Any:
    _small([tensor.size, *_integers(multiples)])
    return np.tile(tensor, _integers(multiples))


def _pad(_: Any, tensor: Any, paddings: Any) -> Any:
    pairs = np.reshape(_integers(paddings), (tensor.ndim, 2))
    _small(length + sum(pair) for length, pair in zip(tensor.shape, pairs.tolist(), strict=True))
    return np.ma.MaskedArray(np.pad(tensor.data, pairs), np.pad(np.ma.getmaskarray(tensor), pairs))


def _split(options: Any, axis: Any, tensor: Any) -> Any:
    return np.split(tensor, _small([options.NumSplits()])[0], _integers(axis)[0])


def _concatenate(options: Any, *parts: Any) -> Any:
    return np.ma.concatenate(parts, _axis(options))  # type: ignore[no-untyped-call, unused-ignore]


def _axis(options: Any) -> int:
    return int(options.Axis()) if options else 0


KERNELS = {
    "ADD": _elementwise(np.ma.add, tflite.AddOptions),
    "SUB": _elementwise(np.ma.subtract, tflite.SubOptions),
    "MUL": _elementwise(np.ma.multiply, tflite.MulOptions),
    "DIV": _elementwise(_divide, tflite.DivOptions),
    "FLOOR_DIV": _elementwise(np.ma.floor_divide),
    "FLOOR_MOD": _elementwise(np.ma.mod),
    "MAXIMUM": _elementwise(np.ma.maximum),
    "MINIMUM": _elementwise(np.ma.minimum),
    "NEG": _elementwise(np.ma.negative),
    "ABS": _elementwise(np.ma.absolute),
    "FLOOR": _elementwise(np.ma.floor),
    "CEIL": _elementwise(np.ma.ceil),
    "EQUAL": _elementwise(np.ma.equal),
    "GREATER": _elementwise(np.ma.greater),
    "LESS": _elementwise(np.ma.less),
    "SELECT_V2": _elementwise(np.ma.where),
    "CAST": _elementwise(lambda tensor: tensor),  # Every result is cast to its tensor's type.
    "ZEROS_LIKE": _elementwise(lambda tensor: np.zeros(tensor.shape)),
    "BROADCAST_TO": Kernel(lambda _, tensor, shape: _broadcast(tensor, shape)),
    "FILL": Kernel(lambda _, shape, value: _broadcast(value, shape)),
    "CONCATENATION": Kernel(_concatenate, tflite.ConcatenationOptions),
    "PACK": Kernel(lambda given, *parts: np.ma.stack(parts, _axis(given)), tflite.PackOptions),
    "UNPACK": Kernel(lambda given, tensor: list(np.moveaxis(tensor, _axis(given), 0)), tflite.UnpackOptions),
    "EXPAND_DIMS": Kernel(lambda _, tensor, axis: np.expand_dims(tensor, _integers(axis)[0])),
    "REVERSE_V2": Kernel(lambda _, tensor, axes: np.flip(tensor, tuple(_integers(axes)))),
    "TRANSPOSE": Kernel(lambda _, tensor, order: tensor.transpose(_integers(order))),
    "GATHER": Kernel(_gather, tflite.GatherOptions),
    "PAD": Kernel(_pad),
    "RESHAPE": Kernel(_reshape, tflite.ReshapeOptions),
    "SLICE": Kernel(_slice),
    "SPLIT": Kernel(_split, tflite.SplitOptions),
    "SQUEEZE": Kernel(_squeeze, tflite.SqueezeOptions),
    "STRIDED_SLICE": Kernel(_strided_slice, tflite.StridedSliceOptions),
    "TILE": Kernel(_tile),
}
REARRANGING = frozenset({"EXPAND_DIMS", "GATHER", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE"})
"""Those whose result is right for stored numbers of a quantized tensor too."""
