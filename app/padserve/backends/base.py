"""What every backend offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.plan import BatchPlan, Plan

Memory = Array | memoryview | bytes
"""A tensor on the host: its bytes in C order at any alignment, or an array of the plan's shape and element width."""

Kernel = Callable[[Memory, Memory], None]
"""`kernel(source, out)` writes every byte of `out`, and returns once it has. Neither overlaps the other.

Arrays may have any strides, but `out` is C-contiguous. A kernel may be called from several threads at once.
"""


class Backend(ABC):
    name: ClassVar[str]
    device: str

    @abstractmethod
    def prepare(self, plans: Sequence[Plan], specialise: bool = False) -> Kernel:
        """A kernel for the plans in order. Quick, unless `specialise` allows a build for these very plans."""

    def run_batch(self, batch: BatchPlan, items: Sequence[Memory], out: Memory) -> None:
        """Pad each item into its slot of `out`."""
        slots = as_bytes(out)
        for index, (plan, item) in enumerate(zip(batch.plans(), items, strict=True)):
            size = plan.output_bytes
            self.prepare([plan])(item, slots[index * size : (index + 1) * size])


def chain(plans: Sequence[Plan], kernels: Sequence[Kernel]) -> Kernel:
    """One kernel of several, with what lies between them in host memory."""

    def run(source: Memory, out: Memory) -> None:
        for plan, kernel in zip(plans[:-1], kernels, strict=False):
            between = np.empty(plan.output_bytes, np.uint8)
            kernel(source, between)
            source = between
        kernels[-1](source, out)

    return kernels[0] if len(kernels) == 1 else run


def as_bytes(memory: Memory) -> Array:
    """A flat uint8 view. A strided array is copied."""
    if isinstance(memory, np.ndarray):
        return np.ascontiguousarray(memory).reshape(-1).view(np.uint8)
    return np.frombuffer(memory, np.uint8)
