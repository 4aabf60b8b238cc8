"""`padserve.pad`: a graph configured on the spot, and remembered."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from padserve.arrays import is_on_device, to_array, to_quantization
from padserve.core.cache import BoundedCache
from padserve.core.descriptor import describe
from padserve.core.layer import Layer
from padserve.core.pipeline import plan_layers
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest
from padserve.graph import ConfiguredGraph, Graph, Placement
from padserve.options import Remembered, given, take


class _Request(NamedTuple):
    layers: Sequence[Layer]
    listed: bool
    placement: Placement
    quantization: Quantization | None
    dtype: Any


def _parse(keywords: dict[str, Any]) -> _Request:
    fields = given(keywords)
    placement = take(fields, "backend", "threads")
    quantization, dtype = to_quantization(fields.pop("quantization", None)), fields.pop("dtype", None)
    layers = fields.pop("layers", None)
    if layers is not None and fields:
        raise InvalidRequest(f"give layers or {next(iter(fields))}, not both", "layers")
    parsed = [Layer.parse(fields)] if layers is None else Graph(layers).layers
    return _Request(
        parsed, layers is not None, Placement.parse(placement) if placement else _ANYWHERE, quantization, dtype
    )


_ANYWHERE = Placement.model_construct()
_requests = Remembered(_parse)
# An entry holds its request, so that no other can take its id.
_configured: BoundedCache[tuple[int, tuple[int, ...], Any], tuple[ConfiguredGraph, _Request]] = BoundedCache(256)


def pad(tensor: Any, paddings: Any = None, *, out: Any = None, **keywords: Any) -> Any:
    """Pad anything that `numpy.asarray` takes, or a `pyopencl.array.Array`, which stays on its device.

    The keywords are a layer's fields (`fit`, `axes`, `dialect`, `mode`, `pad_value`, `real_pad_value`,
    `channel_values`) or `layers`; and `quantization`, `dtype` (for lists), `backend` and `threads`.
    Returns `out` if it is given, else a new array.
    """
    keywords["paddings"] = paddings
    request = _requests(keywords)
    is_ready = type(tensor) is np.ndarray and request.dtype is None
    if not is_ready and not is_on_device(tensor):
        tensor = to_array(tensor, request.dtype)
    key = (id(request), tensor.shape, tensor.dtype)
    entry = _configured.get(key)
    if entry is None:
        source = describe(tensor.dtype if request.dtype is None else request.dtype, tensor.shape, request.quantization)
        run = ConfiguredGraph(plan_layers(request.layers, source, request.listed), request.placement, specialise=False)
        entry = _configured.remember(key, (run, request))
    return entry[0](tensor, out)
