"""What CuPy arrays and CUDA tensors share: the way to the CUDA backend, which knows only addresses and streams."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from padserve.api.arrays.base import Adapter, Arrays
from padserve.api.keywords import BackendOptions
from padserve.backends.base import Kernels
from padserve.core.dtypes import Array
from padserve.core.plan import BatchPlan
from padserve.loading import load


@cache
def load_cuda() -> Any:
    """The module `padserve.backends.cuda`."""
    return load("padserve.backends.cuda")


def cuda_for(options: BackendOptions) -> Any:
    options.check_backend("cuda", "a CUDA tensor")
    return load_cuda()


class CudaAdapter(Adapter):
    @abstractmethod
    def stream(self, array: Any) -> Any:
        """The library's current `Stream` on the array's device."""

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def strides(self, pixels: Any) -> tuple[int, ...]: ...

    @abstractmethod
    def in_c_order(self, arrays: Arrays) -> tuple[Arrays, Array]:
        """The arrays, with a copy for each that is strided, and their addresses. Keep them until the launch."""

    def run_pad(self, kernels: Kernels, source: Any, target: Any, options: BackendOptions) -> None:
        kernel = kernels.on_device(cuda_for(options).prepare)
        _owners, addresses = self.in_c_order((source,))
        kernel(self.stream(target), addresses.item(), self.address(target))

    def run_batch(self, plan: BatchPlan, items: Arrays, target: Any, options: BackendOptions) -> None:
        cuda = cuda_for(options)
        _owners, addresses = self.in_c_order(items)
        if len(items) == 1:
            addresses = np.repeat(addresses, len(target))
        if target.nbytes:
            cuda.pad_batch(self.stream(target), plan, addresses, self.address(target))

    def run_letterbox(
        self, kernels: list[Kernels], pictures: Sequence[Arrays], is_stack: bool, target: Any, options: BackendOptions
    ) -> None:
        cuda = cuda_for(options)
        groups: list[Any] = []
        for each, arrays in zip(kernels, pictures, strict=True):
            strides, addresses = tuple(map(self.strides, arrays)), [tuple(map(self.address, arrays))]
            if is_stack:
                (first,), (step, *inner) = addresses[0], strides[0]
                strides, addresses = (tuple(inner),), [(first + index * step,) for index in range(len(arrays[0]))]
            if groups and groups[-1].plan is each.plans and groups[-1].strides == strides:
                groups[-1].addresses.extend(addresses)
            else:
                groups.append(cuda.Pictures(each.plans, strides, addresses))
        cuda.letterbox(self.stream(target), groups, self.address(target))
