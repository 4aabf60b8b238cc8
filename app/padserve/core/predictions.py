"""A model's output in any library's array, with the few operations that a placement needs of it."""

import sys
from typing import Any

import numpy as np

from padserve.core.dtypes import Array, dtype_name
from padserve.errors import InvalidRequest


class Predictions:
    """A model's output in a NumPy array. Subclasses serve the other libraries."""

    def __init__(self, array: Any, field: str) -> None:
        self.array, self.field, self.dtype = array, field, dtype_name(array.dtype)
        self.is_float = "float" in self.dtype
        if not self.is_float and not self.dtype.startswith(("bool", "int", "uint")):
            raise InvalidRequest(f"{field} must hold real numbers, not {self.dtype}", field)

    def copy_as_floats(self, columns: int) -> Any:
        """Rows of at least this many columns. Half floats could not hold a pixel's index, so they become float32."""
        shape = tuple(self.array.shape)
        if shape == (0,):  # An empty list of rows cannot show its columns.
            return self.convert(self.array.reshape(0, columns), "float64")
        if not shape or shape[-1] < columns or self.dtype == "bool":
            raise InvalidRequest(
                f"{self.field} must be numbers with {columns} columns or more on the last axis, "
                f"not {self.dtype} of shape {list(shape)}",
                self.field,
            )
        return self.convert(self.array, "float32" if self.is_float and self.dtype != "float64" else "float64")

    def convert(self, array: Any, dtype: str) -> Any:
        """A copy of the array as `dtype`, even if it has that dtype already."""
        return array.astype(dtype)

    def permute(self, array: Any, order: list[int]) -> Any:
        return array.transpose(order)

    def on_host(self, array: Any) -> Array | None:
        """A NumPy view, if the array has one that loses nothing."""
        return array  # type: ignore[no-any-return]

    def from_host(self, array: Array) -> Any:
        return array

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return np.zeros(shape, dtype)

    def give_back(self, result: Any) -> Any:
        return result


class _InTorch(Predictions):
    def convert(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(sys.modules["torch"], dtype), copy=True)

    def permute(self, array: Any, order: list[int]) -> Any:
        return array.permute(order)

    def on_host(self, array: Any) -> Array | None:
        if not array.is_cpu or array.requires_grad or sys.modules["torch"].jit.is_tracing():
            return None
        try:
            return array.numpy()  # type: ignore[no-any-return]
        except (TypeError, RuntimeError):  # NumPy lacks its dtype, or it only stands for a tensor.
            return None

    def from_host(self, array: Array) -> Any:
        return sys.modules["torch"].from_numpy(array).to(self.array.device)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.array.new_zeros(shape, dtype=dtype)


class _InCupy(Predictions):
    def on_host(self, array: Any) -> None:
        return None

    def from_host(self, array: Array) -> Any:
        with self.array.device:
            return sys.modules["cupy"].asarray(array)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        with self.array.device:
            return sys.modules["cupy"].zeros(shape, dtype)


class _InOpenCL(Predictions):
    """Copies a pyopencl array to the host and the result back, since pyopencl cannot compute on a column."""

    def __init__(self, array: Any, field: str) -> None:
        if array.queue is None or not array.flags.forc:
            raise InvalidRequest(f"{field} must be contiguous and have a command queue, to be read", field)
        super().__init__(array.get(), field)
        self._queue, self._allocator = array.queue, array.allocator

    def give_back(self, result: Any) -> Any:
        return sys.modules["pyopencl.array"].to_device(self._queue, np.array(result, order="C"), self._allocator)


_KINDS = (("torch", "Tensor", _InTorch), ("cupy", "ndarray", _InCupy), ("pyopencl.array", "Array", _InOpenCL))


def read_predictions(value: Any, field: str) -> Predictions:
    """Wraps any library's array. A library that is not loaded has made none, and is not imported."""
    for library, name, kind in () if type(value) is np.ndarray else _KINDS:
        if isinstance(value, getattr(sys.modules.get(library), name, ())):
            return kind(value, field)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"{field} is not an array: {error}", field) from None
    return Predictions(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("=")), field)
