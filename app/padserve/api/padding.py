"""`padserve.pad`, a graph that is configured on the spot and kept for calls like it, and `padserve.plan`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays import adapter_of
from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import to_array
from padserve.api.graph import ConfiguredGraph, Graph
from padserve.api.keywords import (
    BackendOptions,
    KeywordCache,
    given,
    spelled_out,
    spelling,
    take_options,
    to_quantization,
)
from padserve.api.types import Amounts, DTypeName, PadKeywords, Pairs, PlanKeywords, PlanResult
from padserve.core.cache import BoundedCache, Sightings
from padserve.core.descriptor import TensorSpec, describe
from padserve.core.dtypes import Array
from padserve.core.layer import Layer
from padserve.core.paddings import Paddings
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


_requests = KeywordCache(parse_pad)
_configured: BoundedCache[tuple[bytes | None, tuple[int, ...], Any, bool], ConfiguredGraph] = BoundedCache(256)
_sightings = Sightings()
_PLAIN_AMOUNTS = frozenset({int, list, tuple, np.ndarray})
_Device = TypeVar("_Device", bound="DeviceArray")


class _Keywords(PadKeywords, total=False):
    out: "Array | DeviceArray | None"


@overload
def pad(
    tensor: _Device,
    paddings: Amounts | None = None,
    *,
    return_paddings: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> _Device: ...
@overload
def pad(
    tensor: _Device, paddings: Amounts | None = None, *, return_paddings: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[_Device, Pairs]: ...
@overload
def pad(
    tensor: ArrayLike,
    paddings: Amounts | None = None,
    *,
    return_paddings: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> Array: ...
@overload
def pad(
    tensor: ArrayLike, paddings: Amounts | None = None, *, return_paddings: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Array, Pairs]: ...
@spelled_out
def pad(
    tensor: "ArrayLike | DeviceArray",
    paddings: Amounts | None = None,
    *,
    out: "Array | DeviceArray | None" = None,
    return_paddings: bool = False,
    **keywords: Unpack[PadKeywords],
) -> "Array | DeviceArray | tuple[Array | DeviceArray, Pairs]":
    """Pad anything that `numpy.asarray` takes, or a pyopencl or CuPy array, which stays on its device.

    Give a layer's fields, or `layers`. `dtype` is for lists. Returns `out` if it is given, else a new array; with
    `return_paddings`, also the `[before, after]` of each axis, which `unpad` takes.
    """
    array: Any = tensor
    on_host = type(array) is np.ndarray or adapter_of(array) is HOST
    if on_host and (type(array) is not np.ndarray or "dtype" in keywords):
        array = to_array(array, keywords.get("dtype"))
    run = configured(paddings, keywords, array.shape, array.dtype, on_host)
    result: Any = run(array, out)
    return (result, run.paddings) if return_paddings else result


def configured(
    paddings: Any, keywords: Mapping[str, Any], shape: tuple[int, ...], dtype: Any, on_host: bool = True
) -> ConfiguredGraph:
    """The graph for a call of `pad` on an array of this shape and dtype."""
    key = (spelling((paddings, keywords)), shape, dtype, on_host)
    if run := _configured.get(key):
        return run
    # The planner checks plain amounts itself, so with 0 in their place the keywords are validated once for all amounts.
    is_plain = type(paddings) in _PLAIN_AMOUNTS
    _, planner, options, quantization = _requests({"paddings": 0 if is_plain else paddings, **keywords})
    named = keywords.get("dtype")
    source = describe(dtype if named is None else named, shape, quantization)
    run = ConfiguredGraph(planner.plan(source, paddings if is_plain else None), options, False, on_host)
    return _configured.remember(key, run) if key[0] and _sightings.is_repeat(key) else run


@spelled_out
def plan(
    shape: Sequence[int], dtype: DTypeName, paddings: Amounts | None = None, **keywords: Unpack[PlanKeywords]
) -> PlanResult:
    """What `pad` would give for a tensor of this shape and dtype, as `/v1/plan` says it."""
    with LOADING:
        request = parse_pad(given({"paddings": paddings, **keywords}))
        spec = TensorSpec.parse({"shape": shape, "dtype": dtype})
    if spec.shape is None or spec.dtype is None:
        raise InvalidRequest("a plan needs shape and dtype", "shape" if spec.shape is None else "dtype")
    source = describe(spec.dtype, spec.shape, request.quantization)
    return read_plan(request.planner.plan(source).to_json())


def read_plan(reply: dict[str, Any]) -> PlanResult:
    """The reply of `/v1/plan`, with paddings that remember their lengths."""
    return cast(PlanResult, reply | {"paddings": Paddings.of(reply["paddings"], reply["tensor"]["shape"])})
