"""What every backend offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from padserve.backends.names import RealBackend
from padserve.backends.progress import step
from padserve.core.memory import Memory, as_bytes
from padserve.core.plan import BatchPlan, Plan
from padserve.core.resampling import LetterboxPlan

_Prepared = TypeVar("_Prepared")
Kernel = Callable[[Any, Memory], None]
"""`kernel(source, out)` writes every byte of `out`, and returns once it has. Neither overlaps the other.

Arrays may have any strides, but `out` is C-contiguous. A kernel may be called from several threads at once.
"""


class Backend(ABC):
    name: ClassVar[RealBackend]
    device: str
    slowness: ClassVar[int] = 1
    """About how many times as long as a copy it may take. The server keeps long jobs apart by this."""

    @abstractmethod
    def prepare(self, plans: Sequence[Plan], specialise: bool = False) -> Kernel:
        """A kernel for the plans in order. Quick, unless `specialise` allows a build for these very plans."""

    @abstractmethod
    def prepare_letterbox(self, plan: LetterboxPlan) -> Kernel:
        """A kernel whose source is a picture's pixels, or a tuple of its planes."""

    def run_batch(self, batch: BatchPlan, items: Sequence[Memory], out: Memory) -> None:
        """Pad each item into its slot of `out`."""
        slots, source = as_bytes(out), None
        for index, (plan, item) in enumerate(zip(batch.plans(), items, strict=True)):
            size = plan.output_bytes
            if source is None or item is not items[index - 1]:  # Tiles share one, which may take a copy.
                source = as_bytes(item)
            self.prepare([plan])(source, slots[index * size : (index + 1) * size])
            step()


def chain(plans: Sequence[Plan], kernels: Sequence[Kernel]) -> Kernel:
    """One kernel of several, with what lies between them in host memory."""

    def run(source: Memory, out: Memory) -> None:
        for plan, kernel in zip(plans[:-1], kernels, strict=False):
            between = np.empty(plan.output_bytes, np.uint8)
            kernel(source, between)
            source = between
            step()
        kernels[-1](source, out)

    return kernels[0] if len(kernels) == 1 else run


class Kernels:
    """Some plans of pads, or that of a letterbox, and the kernels that last ran them."""

    def __init__(self, plans: Sequence[Plan] | LetterboxPlan, specialise: bool = False) -> None:
        self.plans, self.specialise = plans, specialise
        self._last: tuple[Backend, Kernel] | None = None
        self._last_on_device: tuple[Any, Any] = None, None

    @property
    def backend(self) -> Backend | None:
        return self._last and self._last[0]

    def on(self, backend: Backend) -> Kernel:
        last = self._last
        if last is None or last[0] is not backend:
            if isinstance(self.plans, LetterboxPlan):
                self._last = last = backend, backend.prepare_letterbox(self.plans)
            else:
                self._last = last = backend, backend.prepare(self.plans, self.specialise)
        return last[1]

    def on_device(self, prepare: Callable[..., _Prepared], *place: object) -> _Prepared:
        """`prepare(plans, *place)`, for arrays that are on a device already, which no `Backend` takes."""
        key, prepared = self._last_on_device
        if key != (prepare, place):
            prepared = prepare(self.plans, *place)
            self._last_on_device = (prepare, place), prepared
        return prepared  # type: ignore[no-any-return]
