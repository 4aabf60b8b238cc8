"""NumPy arrays, and whatever NumPy reads as one. The registry chooses their backend."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from padserve.api.arrays.base import Adapter, Arrays
from padserve.api.arrays.reading import is_from, read_batch, to_array
from padserve.api.keywords import BackendOptions
from padserve.backends.base import Backend, Kernels
from padserve.backends.registry import local_registry
from padserve.core.batch import Shapes, block_of_ones
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array
from padserve.core.plan import BatchPlan
from padserve.errors import InvalidRequest


class HostAdapter(Adapter):
    array_type = np.ndarray
    noun = "a NumPy array"

    def read(self, value: Any, dtype: Any, field: str) -> Array:
        return to_array(value, dtype, field)

    def read_items(self, values: Arrays, dtype: Any) -> tuple[Arrays, Shapes]:
        return read_batch(values, dtype)

    def check_out(self, out: Any, output: Descriptor, like: Any = None) -> None:
        if not isinstance(out, np.ndarray) or not out.flags.writeable:
            advice = "; padserve.torch takes a tensor" if is_from("torch", "Tensor", out) else ""
            raise InvalidRequest(f"out must be a writable NumPy array{advice}", "out")
        self.check_matches(out, output, "out")

    def ones(self, like: Any, block: Descriptor) -> Array:
        return block_of_ones(block)

    def to_host(self, array: Any) -> Any:
        return array

    def from_host(self, array: Array, like: Any) -> Array:
        return array

    def allocate(self, like: Any, shape: Sequence[int], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def run_pad(self, kernels: Kernels, source: Array, target: Array, options: BackendOptions) -> None:
        def work(backend: Backend) -> None:
            kernels.on(backend)(source, target)

        local_registry().run(options.backend, target.nbytes, work, options.threads)

    def run_batch(self, plan: BatchPlan, items: Arrays, target: Array, options: BackendOptions) -> None:
        def work(backend: Backend) -> None:
            backend.run_batch(plan, items * (count // len(items)), target)

        if count := len(target):
            local_registry().run(options.backend, target.nbytes // count, work, options.threads)

    def run_letterbox(
        self, kernels: list[Kernels], pictures: Sequence[Arrays], is_stack: bool, target: Array, options: BackendOptions
    ) -> None:
        if is_stack:
            kernels, pictures = kernels * len(target), [(pixels,) for pixels in pictures[0][0]]
        slots: Any = target if len(pictures) > 1 else [target]

        def work(backend: Backend) -> None:
            for index, arrays in enumerate(pictures):
                kernels[index].on(backend)(arrays, slots[index])

        # The devices' costs were measured on pads, so `auto` is given no size to weigh them by.
        local_registry().run(options.backend, 0, work, options.threads)


HOST = HostAdapter()
