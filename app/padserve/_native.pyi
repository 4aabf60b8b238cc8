"""The C kernels, built from kernels/cpu."""

from array import array
from typing import Any, Self

import numpy as np

from padserve.core.dtypes import Array
from padserve.core.frames import Channel
from padserve.core.memory import Memory
from padserve.core.plan import Axis

def instruction_sets() -> tuple[str, ...]:
    """Those that this processor has, best first."""

def plain_axes(
    axis: type[Axis], shape: tuple[int, ...], pairs: Any, copies: bool, is_limited: bool, /
) -> tuple[tuple[Axis, ...], list[tuple[int, int]], tuple[int, ...]] | None:
    """Each axis's plan, its amounts and its length in the output. None unless each axis has a pair of plain numbers
    that no dialect would refuse or take for a crop.

    `copies` says that the border copies the content, and `is_limited` that the dialect limits its width then.
    """

def item_shapes(items: tuple[Any, ...], /) -> tuple[Array, list[int], list[int]] | None:
    """The fields of `core.batch.Shapes`, or None unless they are all arrays of one dtype and rank."""

def tensor_shapes(tensors: tuple[Any, ...], /) -> tuple[Array, list[int], list[int]] | None:
    """The same for dense tensors of one library, device, dtype and rank."""

def read_lists(lists: tuple[Any, ...], dtype: np.dtype[Any], /) -> tuple[Array, ...] | None:
    """An array for each, or None unless all are Python's own numbers, evenly nested, that the dtype plainly holds."""

def holds_only_numbers(values: list[Any] | tuple[Any, ...], /) -> bool:
    """Whether all that it holds, in lists and tuples too, is Python's own whole numbers and floats."""

def any_overlaps(items: tuple[Any, ...], out: Any, /) -> bool:
    """Whether `out` may share memory with any of the items. Each is a NumPy array or a tensor."""

def map_pages(address: int, size: int, /) -> None:
    """Asks for all the pages of a new mapping at once, which is quicker than a fault for each."""

def plain_spelling(values: Any, /) -> bytes | None:
    """Bytes that tell the values from all others, or None unless they are few and of Python's own plain types."""

def host_views(tensors: tuple[Any, ...], dtype: np.dtype[Any], /) -> tuple[Array, ...] | None:
    """Their memory as arrays of the dtype, or None unless all are dense, on the host, and of one dtype and rank."""

def cuda_address(tensor: Any, /) -> int:
    """Of its first element, or 0 unless it is on a CUDA device and C-contiguous."""

def cuda_addresses(tensors: tuple[Any, ...], /) -> Array | None:
    """The same for several, or None unless all are on a CUDA device and C-contiguous."""

def cuda_launch(driver: bytes, kernel: int, stream: int, work_items: int, count: int, words: array[int], /) -> int:
    """For `Device.launch`. Returns the driver's status."""

def run_batch(
    width: int,
    mode: int,
    fill: bytes,
    axes: Array,
    channel_axis: int,
    items: tuple[Memory, ...],
    out: Memory,
    isa: str,
    threads: int,
    /,
) -> None:
    """Run a `BatchPlan`."""

class PadKernel:
    """One compiled `Plan`."""

    def __new__(
        cls,
        width: int,
        mode: int,
        fill: bytes,
        axes: tuple[Axis, ...],
        channel_axis: int,
        gaps: tuple[int, ...],
        isa: str,
        threads: int,
        /,
    ) -> PadKernel: ...
    def __call__(self, source: Memory, out: Memory, /) -> None: ...

class Geometry:
    """All that the GPU kernel needs to know of a `Plan` or a `BatchPlan`, whose fields it takes."""

    mode: int
    rank: int
    """How many axes are left after merging."""
    cell: int
    """Bytes that move as one."""
    unit: int
    """The widest scalar load that never straddles two cells."""
    plane_bytes: int
    planes: int
    """Above 1 where each channel is a plane with a fill of its own."""
    output_bytes: int
    """Of one item."""
    largest_offset: int
    straight_start: int
    straight_stop: int
    """The indices of the outermost axis that step through the input one by one."""

    def __new__(
        cls,
        width: int,
        mode: int,
        fill: bytes,
        axes: tuple[Axis, ...] | Array,
        channel_axis: int,
        gaps: tuple[int, ...] = ...,
        /,
    ) -> Self: ...
    def plans(self, bits: int, /) -> Array:
        """A row for each item: the struct `Plan` of locate.cl, for offsets of so many bits."""
    def cuda_argument(
        self,
        bits: int,
        capacity: int,
        addresses: int | Array,
        first: int,
        out: int,
        fill: bytes,
        staged_fill: int,
        grid: bytes,
        /,
    ) -> bytes:
        """A spare word, then the struct `Launch` of pad.cu. The addresses are those of the items from `first` on."""
    def _items(self) -> Array:
        """A row for each item: the struct `Item` of pad.cu, from its second field on."""
    def _sizes(self) -> list[int]:
        """Of the output's axes, innermost first."""

class LetterboxKernel:
    """One compiled `LetterboxPlan`. It takes the plan's fields in order, then the instruction set and the threads."""

    def __new__(cls, *fields: Any) -> LetterboxKernel: ...
    def __call__(self, arrays: tuple[Array, ...], channels: tuple[Channel, ...], out: Memory, /) -> None: ...
    def device_filters(self, most_bytes: int, /) -> bytes | None:
        """The table that opencl/antialias.cl reads, or None if it would be longer than this."""

def sample_maps(y: Array, rows: Array, columns: Array, is_nearest: bool, out: Array, /) -> None:
    """Samples the last two axes at these positions, or gives 0 outside them. It blends uint8, float32 and float64."""

class Runner:
    """Calls its kernel directly on arrays that are just as configured, and leaves all else to the subclass's `run`."""

    def _attach(self, kernel: PadKernel, dtype: np.dtype[Any], /) -> None: ...
    def pad_tensor(self, tensor: Any, /) -> Any:
        """A new tensor of the same library, or None unless this one is on the host, C-contiguous and as configured."""
    def __call__(self, tensor: Any, out: Any = None) -> Any: ...
