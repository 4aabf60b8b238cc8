"""Ragged items to one batch: every item's plan at once, as arrays."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array, find_dtype
from padserve.core.fit import Fit, offset
from padserve.core.layer import Border
from padserve.core.plan import Axis, BatchPlan
from padserve.core.schema import MAX_RANK, read_as
from padserve.errors import InvalidRequest

_TO_LONGEST = Fit.model_construct()
_LENGTH, _START, _KEPT, _BEFORE, _SIZE = range(len(Axis._fields))


class Shapes(NamedTuple):
    each: Array
    """`[item, axis]`."""
    shortest: list[int]
    longest: list[int]


class Stack(NamedTuple):
    """A tensor made of one padded item in each slot of its first axis."""

    output: Descriptor
    plan: BatchPlan


class Batch(NamedTuple):
    tensor: Stack
    mask: Stack | None

    @property
    def outputs(self) -> list[Descriptor]:
        return [stack.output for stack in (self.tensor, self.mask) if stack]

    @property
    def paddings(self) -> list[list[list[int]]]:
        return self.tensor.plan.paddings.tolist()  # type: ignore[no-any-return]

    @property
    def mask_block(self) -> Descriptor:
        """The mask is a batch too: of one block of ones, cut to each item's shape and padded with zeros."""
        assert self.mask is not None
        return Descriptor(self.mask.output.dtype, tuple(self.mask.plan.axes[_LENGTH, 0].tolist()))

    def mask_items(self) -> list[Array]:
        return [block_of_ones(self.mask_block)] * self.tensor.output.shape[0]


def block_of_ones(block: Descriptor) -> Array:
    """An array of ones, broadcast so that only one row takes memory."""
    row = np.ones(block.shape[-1:], block.element.numpy)
    return row if row.shape == block.shape else np.broadcast_to(row, block.shape)


def _read_mask(value: Any) -> str | bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    try:
        return find_dtype(value).name
    except InvalidRequest:
        raise ValueError(f"must be true, false or one of {', '.join(DTYPES)}") from None


class Collation(Border):
    """How items are padded into a batch. Without `fit`, each axis is as long as the longest item's."""

    mask: Annotated[str | bool, read_as(_read_mask, bool | str)] = False

    def apply(self, first: Descriptor, ragged: Shapes) -> Batch:
        """Plans the batch, for items of these shapes that are like `first` in all else."""
        shapes, shortest, longest = ragged
        count, rank = shapes.shape
        if rank >= MAX_RANK:
            raise InvalidRequest(f"the tensors have rank {rank}; a batch allows {MAX_RANK - 1} at most", "tensors")
        if first.quantization and first.quantization.per_channel:
            raise InvalidRequest("a batch needs one scale per tensor, not one per channel", "tensors.0.quantization")
        fit, axes = self.fit or _TO_LONGEST, self.chosen_axes(rank)
        target = longest.copy()
        if self.fit:
            for axis, length in zip(axes, fit.targets(longest, axes, self.axes is not None), strict=True):
                target[axis] = length
        changed = [axis for axis in range(rank) if not shortest[axis] == longest[axis] == target[axis]]
        for axis in changed:
            if axis not in axes or shortest[axis] == 0:
                self._check_axis(axis, shapes, axis in axes, shortest[axis] == 0 and target[axis] > 0)
        width = DTYPES[first.dtype].numpy.itemsize
        fill, channel_axis = self.fill(self.stored_value(first, changed), width, rank)
        output = first.reshaped((count, *target))

        table = np.zeros((len(Axis._fields), count, rank), np.int64)
        table[_LENGTH] = table[_KEPT] = shapes
        table[_SIZE] = target[0] if rank == 1 else target  # A list takes NumPy twice as long to read.
        if fit.crop:
            table[_KEPT] = np.minimum(shapes, target)
            table[_START] = offset(fit.kept_side, shapes - table[_KEPT])
        if fit.align != "start":
            table[_BEFORE] = offset(fit.align, target - table[_KEPT])
        tensor = Stack(output, BatchPlan(width, self.mode, fill, table, channel_axis))
        return Batch(tensor, self._mask(table, sorted(axes), longest, target) if self.mask else None)

    def _check_axis(self, axis: int, shapes: Array, is_chosen: bool, grows_from_nothing: bool) -> None:
        lengths = shapes[:, axis]
        if not is_chosen:
            item = (lengths != lengths[0]).argmax()
            raise InvalidRequest(
                f"axis {axis} is not among axes, so its lengths must agree: "
                f"tensor 0 has {lengths[0]} and tensor {item} has {lengths[item]}",
                f"tensors.{item}.shape",
            )
        if grows_from_nothing and self.mode != "constant":
            item = lengths.argmin()
            raise InvalidRequest(
                f"{self.mode} padding has no element to copy from: axis {axis} of tensor {item} has length 0",
                f"tensors.{item}.shape",
            )

    def _mask(self, table: Array, axes: list[int], longest: Sequence[int], target: Sequence[int]) -> Stack:
        dtype = DTYPES[self.mask if isinstance(self.mask, str) else "bool"]
        output = Descriptor(dtype.name, ()).reshaped((table.shape[1], *(target[axis] for axis in axes)))
        table = table.take(axes, axis=2)
        table[_LENGTH], table[_START] = [min(longest[axis], target[axis]) for axis in axes], 0
        if not output.size:  # The other axes of an empty mask may be too long to make a block of ones for.
            table[_LENGTH] = table[_KEPT] = 0
        return Stack(output, BatchPlan(dtype.numpy.itemsize, "constant", bytes(dtype.numpy.itemsize), table))


def check_alike(items: Sequence[Descriptor]) -> None:
    """Refuse items that cannot share a batch."""
    if not items:
        raise InvalidRequest("tensors is empty; a batch needs at least one", "tensors")
    first = items[0]
    for index, item in enumerate(items):
        if item.dtype != first.dtype:
            key, found = "dtype", f"{item.dtype}, and tensor 0 {first.dtype}"
        elif len(item.shape) != len(first.shape):
            key, found = "shape", f"{list(item.shape)}, of another rank than {list(first.shape)} of tensor 0"
        elif not _same_quantization(first, item):
            key, found = "quantization", "unlike that of tensor 0"
        else:
            continue
        raise InvalidRequest(
            f"the tensors must be alike, but tensor {index} has {key} {found}", f"tensors.{index}.{key}"
        )


def _same_quantization(first: Descriptor, item: Descriptor) -> bool:
    one, other = first.quantization, item.quantization
    return one is other or (one is not None and other is not None and one.equals(other, len(first.shape)))


def shapes_of(shapes: Sequence[tuple[int, ...]]) -> Shapes:
    by_axis = list(zip(*shapes, strict=True))
    return Shapes(np.array(shapes, np.int64), list(map(min, by_axis)), list(map(max, by_axis)))
