"""A job is a validated request without its data. It knows no door."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from padserve.backends.base import Backend, Kernels
from padserve.backends.names import BackendName
from padserve.core.batch import Batch, Stack
from padserve.core.descriptor import Descriptor
from padserve.core.letterbox import Boxed, Picture
from padserve.core.memory import Memory
from padserve.core.pipeline import Pipeline
from padserve.core.plan import scratch_bytes
from padserve.formats.payloads import Payload

_Reply_co = TypeVar("_Reply_co", covariant=True)


class Job(ABC):
    def __init__(
        self,
        inputs: Sequence[Descriptor],
        outputs: Sequence[Descriptor],
        backend: BackendName,
        scratch: int,
        moved: int,
    ) -> None:
        self.inputs, self.backend = inputs, backend
        self.output_sizes = [output.nbytes for output in outputs]
        self.scratch_bytes = scratch
        self.memory_bytes = sum(self.output_sizes) + scratch
        self.moved_bytes = moved
        """Written over all passes, which says how long the job takes."""

    @abstractmethod
    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None: ...


class PadJob(Job):
    def __init__(self, pipeline: Pipeline, backend: BackendName) -> None:
        source, steps, plans = self.pipeline = pipeline
        self.output = output = steps[-1].output
        self.inputs, self.backend, self._kernels = [source], backend, Kernels(plans)
        self.memory_bytes = self.moved_bytes = size = output.nbytes
        self.output_sizes, self.scratch_bytes = [size], 0
        if len(plans) > 1:
            super().__init__(
                [source], [output], backend, scratch_bytes(plans), sum(plan.output_bytes for plan in plans)
            )

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        self._kernels.on(backend)(sources[0], outputs[0])


class CollateJob(Job):
    def __init__(self, inputs: Sequence[Descriptor], batch: Batch, backend: BackendName) -> None:
        ones = 0 if batch.mask is None else batch.mask.output.nbytes // len(inputs)
        super().__init__(inputs, batch.outputs, backend, ones, sum(output.nbytes for output in batch.outputs))
        self._batch = batch

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        backend.run_batch(self._batch.tensor.plan, sources, outputs[0])
        if self._batch.mask is not None:
            backend.run_batch(self._batch.mask.plan, self._batch.mask_items(), outputs[1])


class StackJob(Job):
    """Rows of any lengths to one tensor."""

    def __init__(self, stack: Stack) -> None:
        super().__init__([], [stack.output], "auto", 0, stack.output.nbytes)
        self._plan = stack.plan

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        backend.run_batch(self._plan, sources, outputs[0])


class LetterboxJob(Job):
    def __init__(self, picture: Picture, boxed: Boxed, backend: BackendName) -> None:
        plan = boxed.plan
        read = min(plan.input_bytes, 4 * plan.scaled[0] * plan.scaled[1] * plan.channels)
        super().__init__([Descriptor("uint8", picture.shape)], [boxed.output], backend, 0, plan.output_bytes + read)
        self.output, self.placement, self._kernels = boxed.output, boxed.placement, Kernels(plan)
        self.is_picture = boxed.is_picture

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        self._kernels.on(backend)(sources[0], outputs[0])


class Encoder(Protocol[_Reply_co]):
    """A door's way to make its reply of a job's outputs."""

    encoding_bytes: int
    """The memory that this takes. 0 where the outputs are sent as they lie."""

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> _Reply_co: ...


class Decoded(NamedTuple, Generic[_Reply_co]):
    """What a door makes of a request."""

    job: Job
    encoder: Encoder[_Reply_co]
    payloads: Sequence[Payload]
