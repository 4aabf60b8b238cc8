"""A job is a validated request without its data. It knows no door."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from padserve.backends.base import Backend, Kernels
from padserve.backends.names import BackendName
from padserve.core.batch import Batch
from padserve.core.descriptor import Descriptor
from padserve.core.frames import Picture
from padserve.core.letterbox import Boxed
from padserve.core.memory import Memory, as_bytes
from padserve.core.pipeline import Pipeline
from padserve.core.placement import draw_masks
from padserve.core.plan import scratch_bytes
from padserve.core.resampling import Source
from padserve.formats.payloads import Payload

_Reply_co = TypeVar("_Reply_co", covariant=True)
_TAP_BYTES = 32
_FILTER_BYTES = 300
"""The weights and rows that antialiasing holds, for each pixel of the picture's height and width."""
PLACEMENT_BYTES = 2048
"""The memory of one placement, with its window and its part of a reply."""


class Job(ABC):
    inputs: Sequence[Descriptor]
    backend: BackendName
    output_sizes: Sequence[int]
    moved_bytes: int
    """The bytes moved over all passes, which says how long the job takes."""
    item_count = 1
    """How many items the job batches. A backend is chosen by the size of one item."""
    scratch_bytes = 0
    """The memory that the job takes while it runs, apart from its outputs."""
    table_bytes = 0
    """What its kernel keeps from one run to the next, where that grows with the shapes."""

    @abstractmethod
    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None: ...


class PadJob(Job):
    def __init__(self, pipeline: Pipeline, backend: BackendName) -> None:
        source, steps, plans = pipeline
        self.pipeline, self.backend, self._kernels = pipeline, backend, Kernels(plans)
        self.inputs, self.output = [source], steps[-1].output
        self.moved_bytes = self.output.nbytes
        self.output_sizes = [self.moved_bytes]
        if len(plans) > 1:
            self.scratch_bytes = scratch_bytes(plans)
            self.moved_bytes = sum(plan.output_bytes for plan in plans)

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        self._kernels.on(backend)(sources[0], outputs[0])


class CollateJob(Job):
    def __init__(self, inputs: Sequence[Descriptor], batch: Batch, backend: BackendName) -> None:
        self.inputs, self.backend, self._batch, self.item_count = inputs, backend, batch, len(inputs)
        self.output_sizes = [output.nbytes for output in batch.outputs]
        self.moved_bytes = sum(self.output_sizes)
        if batch.mask is not None:
            self.scratch_bytes = batch.mask.output.nbytes // len(inputs)

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        backend.run_batch(self._batch.tensor.plan, sources, outputs[0])
        if self._batch.mask is not None:
            backend.run_batch(self._batch.mask.plan, self._batch.mask_items(), outputs[1])


class LetterboxJob(Job):
    def __init__(self, picture: Picture, boxed: Boxed, backend: BackendName, mask: Descriptor | None = None) -> None:
        plan, self.output, self.placements = boxed
        self.inputs = [Descriptor("uint8", picture.buffer_shape or picture.shape)]
        self.backend, self._picture, self._kernels = backend, picture, Kernels(plan)
        self.output_sizes, self.source_shape = [plan.output_bytes], picture.full_size
        self.mask = mask
        if mask:
            self.output_sizes = [plan.output_bytes, mask.nbytes]
        self.is_picture = self.output.dtype == "uint8" and not self.output.quantization and not plan.planar
        """Whether a picture's file can hold a canvas."""
        read_bytes = min(plan.canvases * plan.input_bytes, 4 * plan.output_bytes // plan.width)
        if plan.filter_radius:  # Antialiasing reads every pixel, however small the canvas.
            between_passes = plan.source[0] * plan.canvas[1] * plan.channels
            read_bytes = plan.canvases * max(plan.input_bytes, between_passes) * plan.filter_radius
            self.scratch_bytes = _FILTER_BYTES * sum(plan.source)
        self.moved_bytes = sum(self.output_sizes) + read_bytes
        self.table_bytes = PLACEMENT_BYTES * plan.canvases
        if plan.canvases > 1:  # A device is given the taps of them all at once.
            self.scratch_bytes += _TAP_BYTES * plan.canvases * sum(plan.canvas)

    def run(self, backend: Backend, sources: Sequence[Memory], outputs: Sequence[memoryview]) -> None:
        source: Source = sources[0]
        if shape := self._picture.buffer_shape:
            buffer = source if isinstance(source, np.ndarray) else as_bytes(sources[0])
            source = self._picture.visible_part(buffer.reshape(shape))
        self._kernels.on(backend)(source, outputs[0])
        if self.mask:
            draw_masks(self.placements, np.ndarray(self.mask.shape, bool, outputs[1]))


class Encoder(Protocol[_Reply_co]):
    """A door's way to make its reply of a job's outputs."""

    encoding_bytes: int
    """The memory that `encode` takes. 0 where the outputs are sent as they lie."""

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> _Reply_co: ...


class Decoded(NamedTuple, Generic[_Reply_co]):
    """What a door makes of a request."""

    job: Job
    encoder: Encoder[_Reply_co]
    payloads: Sequence[Payload]
