"""The types of the public functions' arguments and results, for editors and type checkers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NotRequired, SupportsFloat, TypedDict

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.layer import Layer
from padserve.core.quantization import Quantization

Whole = int | np.integer[Any]
Amounts = Whole | Sequence[Whole] | Sequence[Sequence[Whole]] | Array
Axes = Sequence[Whole] | Array
Lengths = Whole | Sequence[Whole | None] | Array
Value = SupportsFloat | str
Values = Sequence[Value] | Array
DTypeName = str | type | np.dtype[Any]
Layers = Iterable[Layer | Mapping[str, Any]]
Pairs = list[list[int]]
"""`[before, after]` for each axis."""


class FitFields(TypedDict, total=False):
    shape: Lengths | None
    multiple: Lengths | None
    max_shape: Lengths | None
    align: str | None
    crop: str | bool | None


class QuantizationFields(TypedDict):
    scale: float | Sequence[float]
    zero_point: NotRequired[int]
    axis: NotRequired[int | None]


FitLike = FitFields | Mapping[str, Any]
QuantizationLike = QuantizationFields | Mapping[str, Any] | Quantization


class BorderKeywords(TypedDict, total=False):
    """What `pad` and `collate` share. The overloads of both use it, so that only their definitions list it."""

    fit: FitLike | None
    axes: Axes | None
    mode: str | None
    pad_value: Value | None
    real_pad_value: Value | None
    channel_values: Values | None
    quantization: QuantizationLike | None
    dtype: DTypeName | None
    backend: str | None
    threads: int | None


class PadKeywords(BorderKeywords, total=False):
    dialect: str | None
    layers: Layers | None


class TensorFields(TypedDict):
    dtype: str
    shape: list[int]
    quantization: QuantizationFields | None


class PlannedLayer(TypedDict):
    shape: list[int]
    pad_value: Any


class PlanResult(TypedDict):
    tensor: TensorFields
    paddings: Pairs
    layers: list[PlannedLayer]


class KernelReachResult(TypedDict):
    top: int
    right: int
    bottom: int
    left: int


class ConvolutionResult(TypedDict):
    paddings: Pairs
    output_shape: list[int]
