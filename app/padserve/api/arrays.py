"""What callers pass in Python, as arrays and descriptors."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from padserve.core.batch import check_alike
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, find_dtype
from padserve.core.numbers import store_numbers
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest


def is_on_device(tensor: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(tensor, getattr(module, "Array", ()))


def to_array(tensor: Any, dtype: Any = None, field: str = "tensor") -> Array:
    """`dtype` gives Python numbers their type. An array keeps its own, since padding never converts."""
    is_python = isinstance(tensor, list | tuple | range | int | float)
    try:
        array = np.asarray(tensor, object if is_python and dtype is not None else None)
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"{field} is not an array: {error}", field) from None
    if is_python and dtype is not None:
        return store_numbers(array.reshape(-1).tolist(), find_dtype(dtype), field).reshape(array.shape)
    found = find_dtype(array.dtype)
    if dtype is not None and find_dtype(dtype) is not found:
        raise InvalidRequest(f"{field} is {found.name}, not {find_dtype(dtype).name}; padding never converts", field)
    return array if array.dtype == found.numpy else array.astype(found.numpy)  # It is big-endian.


def to_arrays(tensors: Iterable[Any], dtype: Any = None) -> tuple[Array, ...]:
    """The items of a batch. Lists with no `dtype` share the type that NumPy would give them together."""
    tensors = list(tensors)
    arrays = [to_array(tensor, dtype, f"tensors.{index}") for index, tensor in enumerate(tensors)]
    types = {array.dtype for array in arrays if array.size}
    if dtype is None and types:
        shared = np.result_type(*types) if len(types) > 1 and all(t.isbuiltin == 1 for t in types) else types.pop()
        for index, tensor in enumerate(tensors):
            if isinstance(tensor, list | tuple) and arrays[index].dtype != shared:
                arrays[index] = to_array(tensor, shared, f"tensors.{index}")
    check_alike([Descriptor(find_dtype(array.dtype).name, array.shape) for array in arrays])
    return tuple(arrays)


def to_quantization(quantization: Any) -> Quantization | None:
    try:
        return None if quantization is None else Quantization.parse(quantization)
    except InvalidRequest as error:
        raise error.within("quantization") from None


def check_matches(array: Any, expected: Descriptor, field: str) -> None:
    if array.shape != expected.shape or array.dtype != expected.element.numpy:
        raise InvalidRequest(
            f"{field} must be {expected.dtype} of shape {expected.shape}, not {array.dtype} of shape {array.shape}",
            field,
        )


def check_out(out: Any, expected: Descriptor) -> None:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise InvalidRequest("out must be a writable NumPy array", "out")
    check_matches(out, expected, "out")


def allocate(tensor: Descriptor) -> Array:
    return np.empty(tensor.shape, tensor.element.numpy)
