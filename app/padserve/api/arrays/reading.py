"""What callers pass in Python, as NumPy arrays."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from padserve._native import holds_only_numbers, item_shapes, read_lists
from padserve.core.batch import Shapes, check_alike, shapes_of
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, DType, dtype_name, find_dtype
from padserve.core.numbers import store_numbers
from padserve.core.schema import MAX_RANK, is_list
from padserve.errors import InvalidRequest

_PYTHON_TYPES = [np.dtype(np.int64), np.dtype(np.float64)]
_ADVICE_IF_RAGGED = {
    "tensor": "; collate pads a list of items to one length",
    "tensors": "; collate its own entries first, or if they are the parts of a sample, pass tuples=True",
}


def is_from(library: str, kind: str, tensor: Any) -> bool:
    """Whether it is an instance of `library.kind`. A library that is not loaded has made none, and is not imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(tensor, getattr(module, kind, ()))


def is_empty_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and not value


def is_array(value: Any) -> bool:
    """Whether it is an array of any library. NumPy's scalars count as numbers, not as arrays."""
    if isinstance(value, np.generic):
        return False
    is_for_numpy = hasattr(value, "__array__") or hasattr(type(value), "__array_interface__")
    return is_for_numpy or is_from("pyopencl.array", "Array", value)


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
        _refuse_ragged(tensor, field)
        raise InvalidRequest(f"{field} is not an array: {error}", field) from None


def _refuse_ragged(tensor: Any, field: str) -> None:
    """Names the first two entries of a nested list that are equally deep, and differ in length."""
    lists = {"": tensor} if isinstance(tensor, list | tuple) else {}
    for _ in range(MAX_RANK):
        entries = {f"{path}[{index}]": entry for path, outer in lists.items() for index, entry in enumerate(outer)}
        paths_by_size: dict[str, str] = {}
        for path, entry in entries.items():
            paths_by_size.setdefault(_describe_size(entry), path)
        if len(paths_by_size) > 1:
            (size, path), (other_size, other_path), *_ = paths_by_size.items()
            cause = f"{field} is ragged, and so no array: its entry {path} {size}, but {other_path} {other_size}"
            raise InvalidRequest(cause + _ADVICE_IF_RAGGED.get(field.partition(".")[0], ""), field)
        lists = {path: entry for path, entry in entries.items() if isinstance(entry, list | tuple)}


def _describe_size(entry: Any) -> str:
    if not is_list(entry):
        return "is no list"
    return f"has shape {list(entry.shape)}" if getattr(entry, "ndim", 1) > 1 else f"has length {len(entry)}"


def _dtypes_within(value: Any, depth: int = 0) -> Iterator[str]:
    """The dtype names of the arrays in a nested list."""
    if isinstance(value, list | tuple):
        if value and depth <= MAX_RANK and not (isinstance(value[0], np.generic) or holds_only_numbers(value)):
            for entry in value:
                yield from _dtypes_within(entry, depth + 1)
    elif hasattr(value, "dtype") and is_array(value):
        yield dtype_name(value.dtype)


def _is_python(tensor: Any) -> bool:
    """Whether it is one of Python's own numbers or sequences, which have no dtype."""
    return isinstance(tensor, (list, tuple, range, int, float, complex))


def to_array(tensor: Any, dtype: Any = None, field: str = "tensor") -> Array:
    """`dtype` gives Python numbers their type. An array keeps its own, since padding never converts."""
    is_python = _is_python(tensor)
    if is_python and dtype is not None and (plain := read_lists((tensor,), find_dtype(dtype).numpy)):
        return plain[0]
    if isinstance(tensor, list) and len(dtypes := sorted(set(_dtypes_within(tensor)))) > 1:
        raise InvalidRequest(
            f"{field} is a list that holds arrays of {' and '.join(dtypes)}, and padding never converts. Give them one "
            "dtype; or, if they are the parts of a sample, make it a tuple or pass tuples=True to collate",
            field,
        )
    array = read_array(tensor, field, object if is_python and dtype is not None else None)
    if is_python and dtype is not None:
        try:
            return store_numbers(array.reshape(-1).tolist(), find_dtype(dtype), field).reshape(array.shape)
        except InvalidRequest:
            _refuse_ragged(tensor, field)
            raise
    is_past_int64 = is_python and array.dtype == np.float64 and array.max(initial=0) >= 2**63
    if is_past_int64 and set(map(type, np.asarray(tensor, object).flat)) == {int}:
        return to_array(tensor, "uint64", field)  # NumPy has made these whole numbers floats, and lost digits.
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
        return values, Shapes(*found)
    for candidate in _PYTHON_TYPES if dtype is None else [find_dtype(dtype).numpy]:
        if (arrays := read_lists(values, candidate)) and (found := item_shapes(arrays)):
            if dtype is not None or all(found[2]):  # Lists with no number in them do not say their type.
                return arrays, Shapes(*found)
            break
    arrays = _read_each(values, dtype)
    return arrays, shapes_of([array.shape for array in arrays])


def _read_each(tensors: tuple[Any, ...], dtype: Any) -> tuple[Array, ...]:
    arrays = [to_array(tensor, dtype, f"tensors.{index}") for index, tensor in enumerate(tensors)]
    types = {array.dtype for array in arrays if array.size}
    types = types or {tensor.dtype for tensor in tensors if isinstance(tensor, np.ndarray)}
    if dtype is None and types:
        shared = np.result_type(*types) if len(types) > 1 and all(t.isbuiltin == 1 for t in types) else types.pop()
        if types == {np.dtype(np.int64), np.dtype(np.uint64)}:  # NumPy would make them floats, and lose digits.
            shared = np.dtype(np.uint64)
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
