"""The schemas of replies. They are for the OpenAPI document, and tests hold the real replies to them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from padserve.backends.names import RealBackend
from padserve.core.descriptor import TensorSpec
from padserve.core.quantization import Quantization
from padserve.core.schema import Schema

_Pairs = list[Annotated[list[int], Field(min_length=2, max_length=2)]]
_Stored = bool | int | float | str | list[float | str]


class Error(Schema):
    error: str
    code: str
    field: str | None = None


class TensorDescriptor(Schema):
    dtype: str
    shape: list[int]
    quantization: Quantization | None = None


class OutputTensor(TensorDescriptor):
    data: str | list[_Stored] = Field(description="In the form that the request's data had; a list is flat")


class PadReply(Schema):
    tensor: OutputTensor
    paddings: _Pairs = Field(description="[before, after] for every axis, summed over the layers")
    backend: RealBackend
    device: str


class CollateReply(Schema):
    tensor: OutputTensor
    paddings: list[_Pairs]
    mask: OutputTensor | None = None
    backend: RealBackend
    device: str


class Placement(Schema):
    source_shape: list[int] = Field(description="[height, width] of the whole picture, once it is turned")
    scale: list[float] = Field(description="[y, x]: the scaled side over the region's")
    paddings: _Pairs = Field(description="[[top, bottom], [left, right]]; negative where the canvas cut the picture")
    region: list[int] = Field(description="[x0, y0, x1, y1]")


class LetterboxReply(Schema):
    """With `regions` it has `placements`. Without, it has the fields of the one placement."""

    tensor: OutputTensor
    source_shape: list[int] | None = None
    scale: list[float] | None = None
    paddings: _Pairs | None = None
    region: list[int] | None = None
    placements: list[Placement] | None = None
    mask: OutputTensor | None = Field(None, description="With `return_mask`: true where the canvas shows the picture")
    backend: RealBackend
    device: str


class OutputsReply(Schema):
    outputs: dict[str, OutputTensor]


class OutputDifference(Schema):
    relative: float | str
    absolute: float | str
    mismatch: str | None = Field(None, description="Where the shapes or the dtypes differ")


class Comparison(Schema):
    lengths: dict[str, list[int]] = Field(description="Of each ragged input's axes, in the sample")
    padded: dict[str, list[int]]
    outputs: dict[str, OutputDifference]
    fault: str | None = Field(None, description="Where the batch's reply could not be cut as the file says")


class VerifyReply(Schema):
    comparisons: list[Comparison] = Field(description="Empty where none could be made; the notes then say why")
    notes: list[str]


class PlannedLayer(Schema):
    shape: list[int]
    pad_value: _Stored | list[_Stored]


class PlanReply(Schema):
    tensor: TensorDescriptor
    paddings: _Pairs
    layers: list[PlannedLayer]


class KernelReachReply(Schema):
    top: int
    right: int
    bottom: int
    left: int


class ConvolutionReply(Schema):
    paddings: _Pairs
    output_shape: list[int]


class PadOperator(Schema):
    op: str
    name: str | None = None
    input: dict[str, Any]
    output: dict[str, Any]
    layer: dict[str, Any]
    runtime_inputs: list[str]


class InspectReply(Schema):
    format: str
    operators: list[PadOperator]
    letterbox: dict[str, Any] | None = Field(None, description="For a processor's config: fields of /v1/letterbox")


class GatewayStatus(Schema):
    is_up: bool = Field(description="Whether a replica of the upstream is ready")
    fault: str | None = Field(None, description="Why the model cannot serve")
    batching: Literal["proven", "proving", "drift", "unchecked"]
    proven_length: int = Field(description="The longest padded length that is proven, or 0")
    why_alone: str | None = Field(None, description="Why requests are not batched, and what would mend it")


class Model(Schema):
    name: str
    input: TensorSpec | None = None
    layers: list[dict[str, Any]] = Field(description="Empty for a model of another kind")
    letterbox: dict[str, Any] | None = None
    upstream: dict[str, Any] | None = None
    batch: dict[str, Any] | None = None
    audit: dict[str, Any] | None = None
    inputs: dict[str, Any] | None = None
    outputs: dict[str, Any] | None = None
    status: GatewayStatus | None = None


class ModelsReply(Schema):
    models: list[Model]


class BackendStatus(Schema):
    name: RealBackend
    device: str | None = None
    available: bool
    reason: str | None = None


class HealthReply(Schema):
    status: Literal["ok", "starting", "draining"]
    version: str
    limits: dict[str, float]
    backends: list[BackendStatus]


class ReadyReply(Schema):
    status: Literal["ready"]


class BenchmarkResult(Schema):
    backend: RealBackend
    device: str
    median_ms: float
    p99_ms: float
    gigabytes_per_second: float = Field(description="Of output")
    speedup_vs_numpy: float


class BenchmarkReply(Schema):
    results: list[BenchmarkResult]
