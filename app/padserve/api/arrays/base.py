"""What the calls in process need of a kind of array, and the rule for `out` that all kinds share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from padserve._native import any_overlaps
from padserve.api.arrays.reading import check_dtype, is_empty_list, to_pixels
from padserve.api.keywords import BackendOptions
from padserve.backends.base import Kernels
from padserve.core.batch import Shapes, Stack, check_alike, shapes_of
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array, dtype_name, find_dtype
from padserve.core.plan import BatchPlan
from padserve.errors import InvalidRequest

Arrays = tuple[Any, ...]
"""Arrays of one kind, on one device."""


class Adapter(ABC):
    """Describes, allocates and runs on one kind of array. What is written here suits a library that is like NumPy.

    A call reads its inputs, plans, gets a target from `target_for`, runs the plan into it, and ends with `deliver`.
    """

    array_type: type[Any]
    noun: str
    """For messages, such as "a CuPy array"."""

    def read(self, value: Any, dtype: Any, field: str) -> Any:
        """The value as an array of this kind. `dtype` is the call's, or None."""
        self._check_kind(value, field)
        check_dtype(find_dtype(dtype_name(value.dtype)), dtype, field)
        return value

    def readable(self, array: Any, field: str) -> Any:
        """The array with its values in memory, where a kernel can read them."""
        return array

    def pixels(self, value: Any, field: str) -> Any:
        """A picture as an array. One that is not of this kind is left for `check_together` to refuse."""
        return value if isinstance(value, self.array_type) else to_pixels(value, field)

    def read_items(self, values: Arrays, dtype: Any) -> tuple[Arrays, Shapes]:
        """The items of a batch. A list takes the dtype of the arrays, and an empty one their inner axes too."""
        model = next(value for value in values if isinstance(value, self.array_type))
        items = []
        for index, value in enumerate(values):
            field = f"tensors.{index}"
            if is_empty_list(value):
                value = self.allocate(model, (0, *model.shape[1:]), model.dtype)
            item = self.read(value, dtype if isinstance(value, self.array_type) else model.dtype, field)
            items.append(self.readable(item, field))
        check_alike([Descriptor(find_dtype(item.dtype).name, tuple(item.shape)) for item in items])
        self.check_together(items, "tensors")
        return tuple(items), shapes_of([item.shape for item in items])

    def check_together(self, arrays: Sequence[Any], field: str) -> None:
        for index, array in enumerate(arrays[1:], 1):
            self.check_beside(array, arrays[0], f"{field}.{index}")

    def check_beside(self, array: Any, first: Any, field: str) -> None:
        """Refuses an array that is not where the call's first input is."""
        self._check_kind(array, field)
        if array.device != first.device:
            raise InvalidRequest(f"{field} is on {array.device}, but the first input on {first.device}", field)

    def _check_kind(self, value: Any, field: str) -> None:
        if not isinstance(value, self.array_type):
            raise InvalidRequest(f"{field} is not {self.noun}: some inputs are on a device and some are not", field)

    def check_matches(self, array: Any, expected: Descriptor, field: str) -> None:
        if array.shape != expected.shape or array.dtype != self.dtype_named(expected.dtype):
            found = f"{dtype_name(array.dtype)} of shape {tuple(array.shape)}"
            raise InvalidRequest(f"{field} must be {expected.dtype} of shape {expected.shape}, not {found}", field)

    def check_out(self, out: Any, output: Descriptor, like: Any) -> None:
        if not isinstance(out, self.array_type):
            raise InvalidRequest(f"out must be {self.noun}, not {type(out).__name__}", "out")
        self.check_beside(out, like, "out")
        self.check_matches(out, output, "out")

    def target_for(self, output: Descriptor, sources: Arrays, out: Any) -> Any:
        """What the kernel writes: `out` if that is dense and lies apart from the sources, or else a new array."""
        if out is not None:
            self.check_out(out, output, sources[0])
            if self.is_dense(out) and not self.overlaps(sources, out):
                return out
        return self.allocate(sources[0], output.shape, self.dtype_named(output.dtype))

    def deliver(self, target: Any, out: Any) -> Any:
        """The call's result: `out` if there is one, with the target's values."""
        if out is None or out is target:
            return target
        out[...] = target
        return out

    def fill(self, stack: Stack, items: Arrays, options: BackendOptions, out: Any = None) -> Any:
        """Pads each item into its slot, or the only one into every slot."""
        target = self.target_for(stack.output, items, out)
        self.run_batch(stack.plan, items, target, options)
        return self.deliver(target, out)

    def dtype_named(self, name: str) -> Any:
        return DTYPES[name].numpy

    def is_dense(self, out: Any) -> bool:
        return bool(out.flags.c_contiguous)

    def overlaps(self, sources: Arrays, out: Any) -> bool:
        """Whether `out` may share memory with any of the sources."""
        return any_overlaps(sources, out)

    def split(self, values: Any, bounds: list[int]) -> Arrays:
        """Views of what lies between neighbouring bounds, along axis 0."""
        return tuple([values[start:end] for start, end in pairwise(bounds)])

    def concatenate(self, items: Arrays) -> Any:
        """Joins the items along axis 0. They agree in dtype, and on every other axis."""
        bounds = [0, *accumulate(item.shape[0] for item in items)]
        joined = self.allocate(items[0], (bounds[-1], *items[0].shape[1:]), items[0].dtype)
        for item, (start, end) in zip(items, pairwise(bounds), strict=True):
            if item.size:
                joined[start:end] = item
        return joined

    def select(self, batch: Any, is_content: Array) -> Any:
        """The entries that a mask of the first two axes marks, end to end."""
        return batch[self.from_host(is_content, batch)]

    def permute(self, array: Any, order: list[int]) -> Any:
        return array.transpose(order)

    def convert(self, array: Any, dtype: str) -> Any:
        """The array converted to `dtype`, or the array itself if it has that dtype."""
        return array.astype(self.dtype_named(dtype), copy=False)

    def ones(self, like: Any, block: Descriptor) -> Any:
        return self.from_host(np.ones(block.shape, block.element.numpy), like)

    def to_host(self, array: Any) -> Any:
        """The array in a form that NumPy can read. This waits for the device."""
        return array.get()

    @abstractmethod
    def from_host(self, array: Array, like: Any) -> Any: ...

    @abstractmethod
    def allocate(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        """A new, unfilled array in C order, on the device of `like`. The dtype is the library's own."""

    @abstractmethod
    def run_pad(self, kernels: Kernels, source: Any, target: Any, options: BackendOptions) -> None: ...

    @abstractmethod
    def run_batch(self, plan: BatchPlan, items: Arrays, target: Any, options: BackendOptions) -> None: ...

    @abstractmethod
    def run_letterbox(
        self, kernels: list[Kernels], pictures: Sequence[Arrays], is_stack: bool, target: Any, options: BackendOptions
    ) -> None:
        """Each picture has its kernels, and one array or its planes. A stack is many in one array, and comes alone."""


AdapterOf = Callable[[Any], Adapter]
"""Finds the adapter for an input. `padserve.torch` passes the calls one of its own."""
