"""`padserve.pad`, a graph that is configured on the spot and kept for calls like it, and `padserve.plan`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Never, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays import adapter_of
from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import to_array
from padserve.api.graph import ConfiguredGraph, Graph
from padserve.api.keywords import BackendOptions, KeywordCache, named_arguments, spelling, take_options, to_quantization
from padserve.api.types import (
    Amounts,
    Axes,
    DTypeName,
    FitLike,
    Layers,
    PadKeywords,
    Pairs,
    PlanResult,
    QuantizationLike,
    Value,
    Values,
)
from padserve.core.cache import BoundedCache, Sightings
from padserve.core.descriptor import TensorSpec, describe
from padserve.core.dtypes import Array
from padserve.core.layer import Layer
from padserve.core.pipeline import Planner
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest
from padserve.loading import LOADING

if TYPE_CHECKING:
    from pyopencl.array import Array as DeviceArray


class _Request(NamedTuple):
    layers: Sequence[Layer]
    planner: Planner
    options: BackendOptions
    quantization: Quantization | None


def parse_pad(fields: dict[str, Any]) -> _Request:
    options, quantization = take_options(fields), to_quantization(fields.pop("quantization", None))
    fields.pop("dtype", None)
    layers = fields.pop("layers", None)
    if layers is not None and fields:
        raise InvalidRequest(f"give layers or {next(iter(fields))}, not both", "layers")
    parsed = [Layer.parse(fields)] if layers is None else Graph(layers).layers
    return _Request(parsed, Planner(parsed, listed=layers is not None), options, quantization)


_LAYER = ("paddings", "fit", "axes", "dialect", "mode", "pad_value", "real_pad_value", "channel_values", "channel_axis")
PAD_KEYWORDS = (*_LAYER, "layers", "quantization", "dtype", "backend", "threads")
_requests = KeywordCache(PAD_KEYWORDS, parse_pad)
_configured: BoundedCache[tuple[bytes | None, tuple[int, ...], Any, bool], ConfiguredGraph] = BoundedCache(256)
_sightings = Sightings()
_PLAIN_AMOUNTS = frozenset({int, list, tuple, np.ndarray})


_Device = TypeVar("_Device", bound="DeviceArray")


@overload
def pad(
    tensor: _Device,
    paddings: Amounts | None = None,
    *,
    out: _Device | None = None,
    return_paddings: Literal[False] = False,
    **keywords: Unpack[PadKeywords],
) -> _Device: ...
@overload
def pad(
    tensor: _Device,
    paddings: Amounts | None = None,
    *,
    out: _Device | None = None,
    return_paddings: Literal[True],
    **keywords: Unpack[PadKeywords],
) -> tuple[_Device, Pairs]: ...
@overload
def pad(
    tensor: ArrayLike,
    paddings: Amounts | None = None,
    *,
    out: Array | None = None,
    return_paddings: Literal[False] = False,
    **keywords: Unpack[PadKeywords],
) -> Array: ...
@overload
def pad(
    tensor: ArrayLike,
    paddings: Amounts | None = None,
    *,
    out: Array | None = None,
    return_paddings: Literal[True],
    **keywords: Unpack[PadKeywords],
) -> tuple[Array, Pairs]: ...
def pad(
    tensor: "ArrayLike | DeviceArray",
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
    out: "Array | DeviceArray | None" = None,
    return_paddings: bool = False,
    **unknown: Never,
) -> "Array | DeviceArray | tuple[Array | DeviceArray, Pairs]":
    """Pad anything that `numpy.asarray` takes, or a pyopencl or CuPy array, which stays on its device.

    Give a layer's fields, or `layers`. `dtype` is for lists. Returns `out` if it is given, else a new array; with
    `return_paddings`, also the `[before, after]` of each axis, which `unpad` takes.
    """
    layer = (paddings, fit, axes, dialect, mode, pad_value, real_pad_value, channel_values, channel_axis)
    array: Any = tensor
    on_host = type(array) is np.ndarray or adapter_of(array) is HOST
    if on_host and (type(array) is not np.ndarray or dtype is not None):
        array = to_array(array, dtype)
    keywords = (*layer, layers, quantization, dtype, backend, threads)
    run = configured(keywords, unknown, array.shape, array.dtype, dtype, on_host)
    result: Any = run(array, out)
    return (result, run.paddings) if return_paddings else result


def configured(
    keywords: tuple[Any, ...],
    unknown: Mapping[str, Any],
    shape: tuple[int, ...],
    element: Any,
    named: Any,
    on_host: bool = True,
) -> ConfiguredGraph:
    """For the values of `PAD_KEYWORDS`, in order. `named` is the `dtype` among them."""
    key = (None if unknown else spelling(keywords), shape, element, on_host)
    if run := _configured.get(key):
        return run
    # The planner checks the amounts, so the rest is validated once for any amounts.
    paddings = keywords[0] if type(keywords[0]) in _PLAIN_AMOUNTS else None
    _, planner, options, quantization = _requests(keywords if paddings is None else (0, *keywords[1:]), unknown)
    source = describe(element if named is None else named, shape, quantization)
    run = ConfiguredGraph(planner.plan(source, paddings), options, False, on_host)
    return _configured.remember(key, run) if key[0] and _sightings.is_repeat(key) else run


def plan(
    shape: Sequence[int],
    dtype: DTypeName,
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
    backend: str | None = None,
    threads: int | None = None,
    **unknown: Never,
) -> PlanResult:
    """What `pad` would give for a tensor of this shape and dtype, as `/v1/plan` says it."""
    fields = named_arguments(locals(), but=("shape", "dtype"))
    with LOADING:
        request, spec = parse_pad(fields), TensorSpec.parse({"shape": shape, "dtype": dtype})
    if spec.shape is None or spec.dtype is None:
        raise InvalidRequest("a plan needs shape and dtype", "shape" if spec.shape is None else "dtype")
    source = describe(spec.dtype, spec.shape, request.quantization)
    return cast(PlanResult, request.planner.plan(source).to_json())
