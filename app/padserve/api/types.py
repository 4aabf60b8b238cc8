"""The types of the public functions' arguments and results, for editors and type checkers."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Generic, Literal, NotRequired, Protocol, SupportsFloat, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from padserve.core.dtypes import Array
from padserve.core.frames import Planes
from padserve.core.layer import Layer
from padserve.core.quantization import Quantization


class TorchDType(Protocol):
    """Stands for `torch.dtype`, which may not be installed."""

    @property
    def is_floating_point(self) -> bool: ...


Whole = int | np.integer[Any]
Amounts = Whole | Sequence[Whole] | Sequence[Sequence[Whole]] | Mapping[int, Whole | Sequence[Whole]] | Array
Axes = Whole | Sequence[Whole] | Array
Lengths = Whole | Sequence[Whole | None] | Array
Value = SupportsFloat | complex | str | tuple[float, float]
Scale = float | Fraction | Sequence[float | Fraction] | None
Values = Sequence[Value] | Array
DTypeName = str | type | np.dtype[Any] | TorchDType
Layers = Iterable[Layer | Mapping[str, Any]]
Pairs = list[list[int]]
"""`[before, after]` for each axis."""


class FitFields(TypedDict, total=False):
    shape: Lengths | None
    min_shape: Lengths | None
    square: bool | None
    multiple: Lengths | None
    remainder: Lengths | None
    buckets: Sequence[Whole] | Array | None
    max_shape: Lengths | None
    align: str | None
    crop: str | bool | None


class QuantizationFields(TypedDict):
    scale: float | Sequence[float]
    zero_point: NotRequired[int]
    axis: NotRequired[int | None]


FitLike = FitFields | Mapping[str, Any]
QuantizationLike = QuantizationFields | Mapping[str, Any] | Quantization


class _ValueKeywords(TypedDict, total=False):
    axes: Axes | None
    mode: str | None
    pad_value: Value | None
    real_pad_value: Value | None
    channel_values: Values | None
    channel_axis: int | None


class _RunKeywords(TypedDict, total=False):
    quantization: QuantizationLike | None
    backend: str | None
    threads: int | None


class LayerKeywords(_ValueKeywords, total=False):
    fit: FitLike | None
    dialect: str | None


class PlanKeywords(LayerKeywords, _RunKeywords, total=False):
    layers: Layers | None


class PadKeywords(PlanKeywords, total=False):
    dtype: DTypeName | None


class TileKeywords(_ValueKeywords, _RunKeywords, total=False):
    halo: Axes | None
    dtype: DTypeName | None


_T = TypeVar("_T")
ByKey: TypeAlias = _T | Mapping[Any, Any] | None
"""For samples, a keyword may give a value for each key or place."""


class CollateKeywords(TypedDict, total=False):
    fit: ByKey[FitLike]
    axes: ByKey[Axes]
    mode: ByKey[str]
    pad_value: ByKey[Value]
    real_pad_value: ByKey[Value]
    channel_values: ByKey[Values]
    channel_axis: ByKey[int]
    quantization: ByKey[QuantizationLike]
    dtype: ByKey[DTypeName]
    backend: ByKey[str]
    threads: ByKey[int]


class ItemKeywords(CollateKeywords, Generic[_T], total=False):
    """For items that are arrays, of the kind `_T`."""

    offsets: _T | ArrayLike | None
    tuples: Literal[False] | None
    out: _T | None
    return_paddings: Literal[False]


class SampleKeywords(CollateKeywords, total=False):
    mask: Mapping[Any, str | int | Mapping[Any, Any]] | None
    concat: Iterable[Any] | int | None
    tuples: bool | None
    return_paddings: Literal[False]


class AnyKeywords(CollateKeywords, total=False):
    """For items of any kind."""

    mask: Any
    concat: Iterable[Any] | int | None
    offsets: Any
    tuples: bool | None
    out: Any


Items = Iterable[ArrayLike]
Mappings = Iterable[Mapping[str, Any]]
Tuples = Iterable[Sequence[Any]]
Mask = Literal[True] | DTypeName
NoMask = Literal[False] | None
Blend = bool | Literal["linear"] | None


class PillowImage(Protocol):
    """Stands for `PIL.Image.Image`, which is not imported until a file needs it."""

    def getbands(self) -> tuple[str, ...]: ...


File = bytes | bytearray | memoryview
Pixels = np.ndarray[Any, np.dtype[Any]]
OnePicture = Pixels | File | Planes[Pixels] | PillowImage
Pictures = (
    list[Pixels] | list[bytes] | list[Pixels | bytes] | list[Planes[Pixels]] | list[OnePicture] | tuple[OnePicture, ...]
)
PerChannel = float | Sequence[float] | Array


class LetterboxKeywords(TypedDict, total=False):
    format: str | None
    visible: Axes | None
    matrix: str | None
    full_range: bool | None
    resize: str | None
    interpolation: str | None
    antialias: bool | None
    upscale: bool | None
    short_side: Whole | None
    long_side: Whole | None
    scaled: Axes | None
    multiple: Axes | None
    align: str | None
    pad_value: PerChannel | None
    real_pad_value: PerChannel | None
    background: PerChannel | None
    reverse_channels: bool | None
    layout: str | None
    dtype: DTypeName | None
    quantization: QuantizationLike | None
    mean: PerChannel | None
    std: PerChannel | None
    draft: bool | None
    backend: str | None
    threads: int | None


class PictureKeywords(LetterboxKeywords, Generic[_T], total=False):
    """For a letterbox that gives an array of the kind `_T`, and no mask."""

    out: _T | None
    return_mask: Literal[False]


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


class KernelReachKeywords(TypedDict, total=False):
    accessed_elements: int | None
    access_offset: int | None
    border_mode: str | None
    border_size: int | None
    option: str | None


class KernelReachResult(TypedDict):
    top: int
    right: int
    bottom: int
    left: int


class ConvolutionKeywords(TypedDict, total=False):
    stride: Axes | None
    dilation: Axes | None
    scheme: str | None


class ConvolutionResult(TypedDict):
    paddings: Pairs
    output_shape: list[int]
