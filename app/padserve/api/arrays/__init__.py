"""An adapter for each kind of array that the calls in process take. The one for tensors is in `padserve.torch`."""

from functools import cache
from typing import Any

import numpy as np

from padserve.api.arrays.base import Adapter
from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import is_from
from padserve.loading import load

_load = cache(load)


def adapter_of(value: Any) -> Adapter:
    """The adapter for a value's kind of array. `HOST` takes whatever is not on a device."""
    if type(value) in (np.ndarray, list):
        return HOST
    if is_from("pyopencl.array", "Array", value):
        return _load("padserve.api.arrays.opencl").OPENCL  # type: ignore[no-any-return]
    if is_from("cupy", "ndarray", value):
        return _load("padserve.api.arrays.cupy").CUPY  # type: ignore[no-any-return]
    return HOST
