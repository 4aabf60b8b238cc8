"""What callers pass in Python, as NumPy arrays."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from padserve._native import holds_only_numbers, item_shapes, read_lists
from padserve.api.warning import warn
from padserve.core.batch import Shapes, check_alike, shapes_of
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, DType, find_dtype
from padserve.core.numbers import store_numbers
from padserve.core.plan import make
from padserve.errors import InvalidRequest

_T = TypeVar("_T")
_PYTHON_TYPES = [np.dtype(np.int64), np.dtype(np.float64)]


def is_from(library: str, kind: str, tensor: Any) -> bool:
    """Imports nothing: a library that is not loaded has made no tensor."""
    module = sys.modules.get(library)
    return module is not None and isinstance(tensor, getattr(module, kind, ()))


def is_empty_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and not value


def is_array(value: Any) -> bool:
    """Of any library. NumPy's scalars are numbers."""
    if isinstance(value, np.generic):
        return False
    is_for_numpy = hasattr(value, "__array__") or hasattr(type(value), "__array_interface__")
    return is_for_numpy or is_from("pyopencl.array", "Array", value)


def holds_arrays(value: Any) -> bool:
    """Whether it is a tuple that holds an array, as a dataset's samples are."""
    return isinstance(value, tuple) and not holds_only_numbers(value) and any(map(is_array, value))


def minding_tuples(read: Callable[[tuple[Any, ...], Any], _T], values: tuple[Any, ...], dtype: Any) -> _T:
    """`read(values, dtype)`. If the items look like samples, a warning or the refusal names `tuples=True`."""
    if not values or not isinstance(values[0], tuple):
        return read(values, dtype)
    advice = "to collate each place of the tuples on its own, pass tuples=True"
    try:
        items = read(values, dtype)
    except InvalidRequest as error:
        if all(isinstance(entry, int | float) for entry in values[0]):
            raise
        raise InvalidRequest(f"{error.message.rstrip('.')}; {advice}", error.field) from None
    if any(map(holds_arrays, values)):
        warn(f"an item is a tuple that holds arrays, and is read as one array of one dtype; {advice}")
    return items


def read_array(tensor: Any, field: str, dtype: Any = None) -> Array:
    if is_from("pyopencl.array", "Array", tensor):  # NumPy would take it for a list of objects.
        raise InvalidRequest(f"{field} is a pyopencl array, but this call works in host memory", field)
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
    return isinstance(tensor, (list, tuple, range, int, float, complex))


def to_array(tensor: Any, dtype: Any = None, field: str = "tensor") -> Array:
    """`dtype` gives Python numbers their type. An array keeps its own, since padding never converts."""
    is_python = _is_python(tensor)
    if is_python and dtype is not None and (plain := read_lists((tensor,), find_dtype(dtype).numpy)):
        return plain[0]
    array = read_array(tensor, field, object if is_python and dtype is not None else None)
    if is_python and dtype is not None:
        return store_numbers(array.reshape(-1).tolist(), find_dtype(dtype), field).reshape(array.shape)
    found = find_dtype(array.dtype)
    check_dtype(found, dtype, field)
    return array if array.dtype == found.numpy else array.astype(found.numpy)  # It is big-endian.


def check_dtype(found: DType, named: Any, field: str) -> None:
    if named is not None and find_dtype(named) is not found:
        raise InvalidRequest(f"{field} is {found.name}, not {find_dtype(named).name}; padding never converts", field)


def read_batch(values: tuple[Any, ...], dtype: Any = None) -> tuple[tuple[Array, ...], Shapes]:
    """The items of a batch. Lists with no `dtype` share the type that NumPy would give them together."""
    # Two usual cases need no loop in Python: arrays that are alike, and lists of one rank that hold plain numbers.
    found = item_shapes(values)
    if found and values[0].dtype == find_dtype(values[0].dtype if dtype is None else dtype).numpy:
        return values, make(Shapes, found)
    for candidate in _PYTHON_TYPES if dtype is None else [find_dtype(dtype).numpy]:
        if (arrays := read_lists(values, candidate)) and (found := item_shapes(arrays)):
            if dtype is not None or all(found[2]):  # Lists with no number in them do not say their type.
                return arrays, make(Shapes, found)
            break
    arrays = _read_each(values, dtype)
    return arrays, shapes_of([array.shape for array in arrays])


def _read_each(tensors: tuple[Any, ...], dtype: Any) -> tuple[Array, ...]:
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
        if deepest is not None and is_empty_list(tensor):  # It cannot show its inner axes.
            arrays[index] = arrays[index].reshape(0, *deepest.shape[1:])
    check_alike([Descriptor(find_dtype(array.dtype).name, array.shape) for array in arrays])
    return tuple(arrays)


def to_pixels(picture: Any, field: str) -> Array:
    if isinstance(picture, str) or hasattr(picture, "__fspath__"):
        raise InvalidRequest(
            f"{field} is a path or text; pass the file's bytes, such as Path(name).read_bytes()", field
        )
    return read_array(picture, field)
