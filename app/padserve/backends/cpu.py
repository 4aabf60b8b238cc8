"""The C kernels: NEON, AVX-512, AVX2 or portable, whichever is the best that this processor has."""

from collections.abc import Sequence
from operator import attrgetter

from padserve._native import LetterboxKernel, PadKernel, instruction_sets, run_batch
from padserve.backends.base import Backend, Kernel, chain
from padserve.core.memory import Memory
from padserve.core.plan import MODES, BatchPlan, Plan
from padserve.core.resampling import LetterboxPlan, Source
from padserve.errors import BackendUnavailable

_strides_of = attrgetter("strides")


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, threads: int = 1, instruction_set: str | None = None) -> None:
        available = instruction_sets()
        if instruction_set is not None and instruction_set not in available:
            raise BackendUnavailable(f"this processor has {' and '.join(available)}, not {instruction_set}", "backend")
        self.device = instruction_set or available[0]
        self.threads = threads

    def prepare(self, plans: Sequence[Plan], specialise: bool = False) -> Kernel:
        if len(plans) > 1:
            return chain(plans, [self.prepare([plan]) for plan in plans])
        width, mode, fill, axes, channel_axis, gaps = plans[0]
        return PadKernel(width, MODES.index(mode), fill, axes, channel_axis, gaps, self.device, self.threads)

    def prepare_letterbox(self, plan: LetterboxPlan) -> Kernel:
        kernel = LetterboxKernel(*plan, self.device, self.threads)

        def run(source: Source, out: Memory) -> None:
            arrays = plan.arrays_of(source)
            kernel(arrays, plan.find_channels(tuple(map(_strides_of, arrays))), out)

        return run

    def run_batch(self, batch: BatchPlan, items: Sequence[Memory], out: Memory) -> None:
        width, mode, fill, axes, channel_axis = batch
        run_batch(width, MODES.index(mode), fill, axes, channel_axis, tuple(items), out, self.device, self.threads)
