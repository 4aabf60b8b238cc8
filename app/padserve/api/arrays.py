"""What callers pass in Python, as arrays and descriptors."""

import sys
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from padserve import _native
from padserve.core.batch import check_alike
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, DType, find_dtype
from padserve.core.numbers import store_numbers
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest

_PYTHON_TYPES = [np.dtype(np.int64), np.dtype(np.float64)]


def is_from(library: str, kind: str, tensor: Any) -> bool:
    """Imports nothing: a library that is not loaded has made no tensor."""
    module = sys.modules.get(library)
    return module is not None and isinstance(tensor, getattr(module, kind, ()))


def is_on_device(tensor: Any) -> bool:
    return is_from("pyopencl.array", "Array", tensor)


def is_cupy(tensor: Any) -> bool:
    return is_from("cupy", "ndarray", tensor)


def read_array(tensor: Any, field: str, dtype: Any = None) -> Array:
    try:
        return np.asarray(tensor, dtype)
    except (ValueError, TypeError, RuntimeError) as error:
        if is_from("torch", "Tensor", tensor):
            raise InvalidRequest(
                f"{field} is a torch tensor that NumPy cannot read, so use padserve.torch ({error})", field
            ) from None
        raise InvalidRequest(f"{field} is not an array: {error}", field) from None


def _is_python(tensor: Any) -> bool:
    """Python's own numbers have no dtype."""
    return isinstance(tensor, list | tuple | range | int | float | complex)


def to_array(tensor: Any, dtype: Any = None, field: str = "tensor") -> Array:
    """`dtype` gives Python numbers their type. An array keeps its own, since padding never converts."""
    is_python = _is_python(tensor)
    if is_python and dtype is not None and (plain := _native.read_lists((tensor,), find_dtype(dtype).numpy)):
        return plain[0]
    array = read_array(tensor, field, object if is_python and dtype is not None else None)
    if is_python and dtype is not None:
        return store_numbers(array.reshape(-1).tolist(), find_dtype(dtype), field).reshape(array.shape)
    found = find_dtype(array.dtype)
    if dtype is not None:
        check_dtype(found, dtype, field)
    return array if array.dtype == found.numpy else array.astype(found.numpy)  # It is big-endian.


def check_dtype(found: DType, named: Any, field: str) -> None:
    if find_dtype(named) is not found:
        raise InvalidRequest(f"{field} is {found.name}, not {find_dtype(named).name}; padding never converts", field)


def _read_plain_lists(items: tuple[Any, ...], dtype: Any) -> tuple[Array, ...] | None:
    """What `to_arrays` gives, for lists of one rank whose numbers need no second look."""
    for candidate in _PYTHON_TYPES if dtype is None else [find_dtype(dtype).numpy]:
        if (arrays := _native.read_lists(items, candidate)) and (found := _native.item_shapes(arrays)):
            # Lists with no number in them do not say their type.
            return arrays if dtype is not None or all(found[2]) else None
    return None


def to_arrays(tensors: Iterable[Any], dtype: Any = None) -> tuple[Array, ...]:
    """The items of a batch. Lists with no `dtype` share the type that NumPy would give them together."""
    tensors = tuple(tensors)
    if plain := _read_plain_lists(tensors, dtype):
        return plain
    arrays = [to_array(tensor, dtype, f"tensors.{index}") for index, tensor in enumerate(tensors)]
    types = {array.dtype for array in arrays if array.size}
    types = types or {tensor.dtype for tensor in tensors if isinstance(tensor, np.ndarray)}
    if dtype is None and types:
        shared = np.result_type(*types) if len(types) > 1 and all(t.isbuiltin == 1 for t in types) else types.pop()
        for index, tensor in enumerate(tensors):
            if _is_python(tensor) and not isinstance(tensor, np.generic) and arrays[index].dtype != shared:
                arrays[index] = to_array(tensor, shared, f"tensors.{index}")
    deepest = max(arrays, key=np.ndim, default=None)
    for index, tensor in enumerate(tensors):
        if deepest is not None and isinstance(tensor, list | tuple) and not tensor:  # It cannot show its inner axes.
            arrays[index] = arrays[index].reshape(0, *deepest.shape[1:])
    check_alike([Descriptor(find_dtype(array.dtype).name, array.shape) for array in arrays])
    return tuple(arrays)


def batch_items(tensors: Any, offsets: Any, dtype: Any) -> tuple[Any, ...]:
    """With `offsets`, views of the one array that holds the items end to end."""
    if offsets is None:
        if type(tensors) is not list and isinstance(tensors, Mapping):
            raise InvalidRequest("tensors is one mapping, but must be a list with a mapping for each item", "tensors")
        return tuple(tensors)
    values = to_array(tensors, dtype, "tensors")
    return tuple([values[start:end] for start, end in pairwise(read_offsets(offsets, values.shape))])


def read_offsets(offsets: Any, shape: tuple[int, ...]) -> list[int]:
    bounds = to_array(offsets, field="offsets")
    if bounds.ndim != 1 or len(bounds) < 2 or bounds.dtype.kind not in "iu":
        raise InvalidRequest(
            f"offsets must be a list of 2 or more whole numbers, not {bounds.dtype} of shape {list(bounds.shape)}",
            "offsets",
        )
    if (falls := bounds[1:] < bounds[:-1]).any():
        at = int(falls.argmax())
        raise InvalidRequest(f"offsets fall from {bounds[at]} to {bounds[at + 1]} at entry {at + 1}", "offsets")
    if not shape or bounds[0] < 0 or bounds[-1] > shape[0]:
        raise InvalidRequest(
            f"offsets run from {bounds[0]} to {bounds[-1]}, outside axis 0 of shape {list(shape)}", "offsets"
        )
    return bounds.tolist()  # type: ignore[no-any-return]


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
        advice = "; padserve.torch takes a tensor" if is_from("torch", "Tensor", out) else ""
        raise InvalidRequest(f"out must be a writable NumPy array{advice}", "out")
    check_matches(out, expected, "out")


def check_backend(backend: str, needed: str, tensor: str) -> None:
    if backend not in ("auto", needed):
        raise InvalidRequest(f"{tensor} needs backend {needed}, not {backend}", "backend")


def check_device_call(backend: str, out: Any, expected: Descriptor) -> None:
    check_backend(backend, "opencl", "a pyopencl array")
    if out is not None:
        if not is_on_device(out):
            raise InvalidRequest("out must be a pyopencl array, as the tensor is", "out")
        check_matches(out, expected, "out")


def allocate(tensor: Descriptor) -> Array:
    return np.empty(tensor.shape, tensor.element.numpy)
