"""A gateway's file beside its upstream's metadata: where they disagree, and what clients see of the two."""

from collections.abc import Iterator

from padserve.core.descriptor import Descriptor, TensorSpec
from padserve.core.dtypes import find_dtype, lookup_dtype
from padserve.core.outline import outline_letterbox
from padserve.core.plan import OPEN
from padserve.core.schema import resolve_axes
from padserve.errors import InvalidRequest
from padserve.formats.inference import Signature
from padserve.gateway.upstream import Metadata
from padserve.models.gateway import GatewayDefinition, GatewayModel, InputTable


class Agreement:
    """Metadata that lists no inputs, or no outputs, says nothing about them."""

    def __init__(self, model: GatewayModel, metadata: Metadata) -> None:
        self.metadata, self._definition = metadata, model.definition
        self.inputs = {tensor.name: tensor for tensor in metadata.inputs}
        self.outputs = {tensor.name: tensor for tensor in metadata.outputs}
        blame = f"{model.file} disagrees with the upstream's metadata: "
        self.fault = next((blame + fault for fault in self._faults(model.definition)), None)
        """No request can be served while there is one."""
        unlisted = [item for item in model.definition.made_inputs.items() if self.inputs and item[0] not in self.inputs]
        self.doubt = next((blame + _absent(key, name, self.inputs) for name, key in unlisted), None)
        """An input that the gateway makes is not listed. It is sent all the same, and may explain a refusal."""

    def made_dtype(self, name: str) -> str | None:
        dtype = lookup_dtype(self.inputs[name].datatype) if name in self.inputs else None
        return dtype.name if dtype else None

    def has_column_of(self, name: str) -> bool:
        return name in self.inputs and len(self.inputs[name].shape) == 2

    def signatures(self) -> tuple[list[Signature], list[Signature]]:
        definition, inputs, outputs = self._definition, [], []
        for tensor in self.inputs.values():
            table = definition.inputs.get(tensor.name)
            if table and table.letterbox:
                inputs.append(Signature(tensor.name, "BYTES", [OPEN, 1]))
            elif tensor.name not in definition.made_inputs:
                inputs.append(_opened(tensor, table.changed_axes if table else []))
        for name, tensor in self.outputs.items():
            outputs.append(_opened(tensor, definition.cut_axes(name) if name in definition.outputs else []))
        return inputs, outputs + [Signature(name, "FP64", [OPEN, 4]) for name in definition.placements]

    def _faults(self, definition: GatewayDefinition) -> Iterator[str]:
        for name, table in definition.inputs.items():
            if name in self.inputs:
                yield from self._input_faults(f"inputs.{name}", table, self.inputs[name])
            elif self.inputs:
                yield _absent(f"inputs.{name}", name, self.inputs)
        for name, cut in definition.outputs.items() if self.outputs else ():
            if name not in self.outputs:
                yield _absent(f"outputs.{name}", name, self.outputs)
            elif cut.length and cut.length not in self.outputs:
                yield _absent(f"outputs.{name}.length", cut.length, self.outputs)
            else:
                yield from _axis_faults(f"outputs.{name}.axes", definition.cut_axes(name), self.outputs[name])
        sizes = definition.batch.sizes or range(1, definition.batch.most_rows + 1)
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
