"""A gateway's file beside its upstream's metadata: where they disagree, and what clients see of the two."""

from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest

from padserve.core.descriptor import Descriptor, TensorSpec
from padserve.core.dtypes import Array, find_dtype, lookup_dtype
from padserve.core.outline import outline_letterbox
from padserve.core.plan import OPEN
from padserve.core.schema import resolve_axes
from padserve.errors import InvalidRequest, UpstreamFailed
from padserve.formats.arrays import dtype_name
from padserve.formats.open_inference import Signature, datatype
from padserve.gateway.rule import InputTable, Rule, RuleFile
from padserve.gateway.upstreams.base import Metadata


class Agreement:
    """Metadata that lists no inputs, or no outputs, says nothing about them."""

    def __init__(self, file: RuleFile, metadata: Metadata) -> None:
        self.metadata, self.rule = metadata, file.rule
        self.inputs = {tensor.name: tensor for tensor in metadata.inputs}
        self.outputs = {tensor.name: tensor for tensor in metadata.outputs}
        blame = f"{file.file} disagrees with the upstream's metadata: "
        self.fault = next((blame + fault for fault in self._faults(file.rule)), None)
        """No request can be served while there is one."""
        unlisted = [item for item in file.rule.made_inputs.items() if self.inputs and item[0] not in self.inputs]
        self.doubt = next((blame + _absent(key, name, self.inputs) for name, key in unlisted), None)
        """An input that the gateway makes is not listed. It is sent all the same, and may explain a refusal."""

    def made_dtype(self, name: str) -> str | None:
        dtype = lookup_dtype(self.inputs[name].datatype) if name in self.inputs else None
        return dtype.name if dtype else None

    def has_column_of(self, name: str) -> bool:
        return name in self.inputs and len(self.inputs[name].shape) == 2

    def signatures(self) -> tuple[list[Signature], list[Signature]]:
        rule, inputs, outputs = self.rule, [], []
        for tensor in self.inputs.values():
            table = rule.inputs.get(tensor.name)
            if table and table.letterbox:
                inputs.append(Signature(tensor.name, "BYTES", [OPEN, 1]))
            elif tensor.name not in rule.made_inputs:
                inputs.append(_opened(tensor, table.changed_axes if table else []))
        for name, tensor in self.outputs.items():
            outputs.append(_opened(tensor, rule.cut_axes(name) if name in rule.outputs else []))
        return inputs, outputs + [Signature(name, "FP64", [OPEN, 4]) for name in rule.placements]

    def check_reply(self, outputs: Mapping[str, Array], asked: Collection[str]) -> None:
        """`asked` is empty where all outputs were."""
        for name in (*self.outputs, *self.rule.outputs):
            if name not in outputs and (name in asked or not asked):
                raise UpstreamFailed(f"the upstream's reply has no output {name}")
        for name, array in outputs.items():
            if (listed := self.outputs.get(name)) and not _is_as_listed(array, listed):
                raise UpstreamFailed(
                    f"the upstream gave {name} as {datatype(dtype_name(array))} {list(array.shape)}, "
                    f"but its metadata says {listed.datatype} {listed.shape}"
                )

    def _faults(self, rule: Rule) -> Iterator[str]:
        for name, table in rule.inputs.items():
            if name in self.inputs:
                yield from self._input_faults(f"inputs.{name}", table, self.inputs[name])
            elif self.inputs:
                yield _absent(f"inputs.{name}", name, self.inputs)
        for name, cut in rule.outputs.items() if self.outputs else ():
            if name not in self.outputs:
                yield _absent(f"outputs.{name}", name, self.outputs)
            elif cut.length and cut.length not in self.outputs:
                yield _absent(f"outputs.{name}.length", cut.length, self.outputs)
            else:
                yield from _axis_faults(f"outputs.{name}.axes", rule.cut_axes(name), self.outputs[name])
        sizes = rule.batch.sizes or range(1, rule.batch.most_rows + 1)
        for tensor in self.inputs.values():
            if tensor.shape and tensor.shape[0] != OPEN and set(sizes) != {tensor.shape[0]}:
                yield f"batch.sizes must be [{tensor.shape[0]}], since {tensor.name} has the shape {tensor.shape}"

    def _input_faults(self, key: str, table: InputTable, tensor: Signature) -> Iterator[str]:
        dtype = lookup_dtype(tensor.datatype)
        if table.letterbox:
            made, given = find_dtype(table.letterbox.dtype), outline_letterbox(TensorSpec(), table.letterbox)[1]
            is_placed = len(tensor.shape) == 4 and all(
                tensor.shape[a] in (OPEN, given[a - 1]) for a in table.changed_axes
            )
            if made is not dtype or not is_placed:
                yield f"{key}.letterbox gives {made.name} rows of {list(given)}, for {tensor.datatype} {tensor.shape}"
            return
        if dtype is None:
            yield f"{key} is {tensor.datatype}, which cannot be padded"
            return
        yield from _axis_faults(f"{key}.axes", table.changed_axes, tensor)
        axes = resolve_axes(table.axes, len(tensor.shape))
        for given_length in (1, 1 << 40):
            fit = table.fit and table.fit.model_copy(update={"crop": True})
            shape = [given_length] * len(tensor.shape)
            for axis, length in zip(axes, fit.targets(shape, axes, True) if fit else shape, strict=False):
                if tensor.shape[axis] not in (OPEN, length):
                    yield f"{key}.fit must make axis {axis} {tensor.shape[axis]} long, as {tensor.shape} has it"
        try:
            table.stored_value(Descriptor(dtype.name, tuple(tensor.shape)), axes)
        except InvalidRequest as error:
            yield f"{key}: {error.message}"
        if (mask := self.inputs.get(table.mask or "")) and len(mask.shape) != 1 + len(axes):
            yield f"{key}.mask has rank {1 + len(axes)}, and {mask.name} the shape {mask.shape}"
        if (lengths := self.inputs.get(table.lengths or "")) and lengths.shape[1:] not in ([], [1], [OPEN]):
            yield f"{key}.lengths is one number for each row, and {lengths.name} has the shape {lengths.shape}"


def _is_as_listed(array: Array, listed: Signature) -> bool:
    """Rows aside. MLServer gives `[rows, 1]` where it lists `[-1]`, so a last axis of 1 may come or go."""
    dtype = lookup_dtype(listed.datatype)
    if array.dtype != (dtype.numpy if dtype else object) and (dtype or listed.datatype == "BYTES"):
        return False
    if not listed.shape:
        return True
    pairs = zip_longest(array.shape[1:], listed.shape[1:], fillvalue=1)
    return abs(array.ndim - len(listed.shape)) <= 1 and all(wanted in (OPEN, length) for length, wanted in pairs)


def _absent(key: str, name: str, listed: dict[str, Signature]) -> str:
    return f"{key} names {name!r}, but it has only {', '.join(listed)}"


def _axis_faults(key: str, axes: list[int], tensor: Signature) -> Iterator[str]:
    rank = len(tensor.shape)
    if not all(-rank < axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        yield f"{key} is {axes}, and {tensor.name} has the shape {tensor.shape}"


def _opened(tensor: Signature, axes: list[int]) -> Signature:
    rank = len(tensor.shape)
    shape = [OPEN if not axis or axis in axes or axis - rank in axes else tensor.shape[axis] for axis in range(rank)]
    return tensor._replace(shape=shape)
