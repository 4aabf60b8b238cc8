"""Where a gateway's file cannot be right, by its upstream's metadata."""

from collections.abc import Iterator, Mapping

from padserve.core.descriptor import Descriptor, TensorSpec
from padserve.core.dtypes import find_dtype, lookup_dtype
from padserve.core.outline import outline_letterbox
from padserve.core.plan import OPEN
from padserve.core.schema import resolve_axes
from padserve.errors import InvalidRequest
from padserve.formats.open_inference import Signature
from padserve.gateway.grouping import Limits
from padserve.gateway.rule import Rule
from padserve.gateway.tables import InputTable

Signatures = Mapping[str, Signature]


def find_disagreements(rule: Rule, inputs: Signatures, outputs: Signatures, limits: Limits) -> Iterator[str]:
    """Each names a key of the file. Metadata that lists no inputs, or no outputs, says nothing about them."""
    for name, table in {**rule.inputs, **rule.ragged}.items():
        if name in inputs:
            yield from _of_input(f"inputs.{name}", table, inputs[name], inputs)
        elif inputs:
            yield absent(f"inputs.{name}", name, inputs)
    for name, cut in rule.outputs.items() if outputs else ():
        if name not in outputs:
            yield absent(f"outputs.{name}", name, outputs)
        elif cut.length and cut.length not in outputs:
            yield absent(f"outputs.{name}.length", cut.length, outputs)
        else:
            yield from _of_axes(f"outputs.{name}.axes", rule.cut_axes(name), outputs[name])
    if rule.batch.sizes and not limits.sizes:
        yield f"batch.sizes has none within the upstream's max_batch_size of {limits.max_size}"
    sizes = limits.sizes or range(1, limits.max_size + 1)
    for tensor in inputs.values():
        if tensor.shape and tensor.shape[0] != OPEN and set(sizes) != {tensor.shape[0]}:
            yield f"batch.sizes must be [{tensor.shape[0]}], since {tensor.name} has the shape {tensor.shape}"


def absent(key: str, name: str, listed: Signatures) -> str:
    return f"{key} names {name!r}, but it has only {', '.join(listed)}"


def _of_input(key: str, table: InputTable, tensor: Signature, inputs: Signatures) -> Iterator[str]:
    dtype = lookup_dtype(tensor.datatype)
    if table.letterbox:
        made, given = find_dtype(table.letterbox.dtype), outline_letterbox(TensorSpec(), table.letterbox)[1]
        is_placed = len(tensor.shape) == 4 and all(tensor.shape[a] in (OPEN, given[a - 1]) for a in table.changed_axes)
        if made is not dtype or not is_placed:
            yield f"{key}.letterbox gives {made.name} rows of {list(given)}, for {tensor.datatype} {tensor.shape}"
        yield from _of_made_inputs(key, table, 2, inputs)
        return
    if dtype is None:
        yield f"{key} is {tensor.datatype}, which cannot be padded"
        return
    yield from _of_axes(f"{key}.axes", table.changed_axes, tensor)
    axes = resolve_axes(table.axes, len(tensor.shape))
    for given_length in (1, 1 << 40):
        for axis, length in zip(axes, table.padded_lengths([given_length] * len(axes)), strict=True):
            if tensor.shape[axis] not in (OPEN, length):
                yield f"{key}.fit must make axis {axis} {tensor.shape[axis]} long, as {tensor.shape} has it"
    try:
        table.stored_value(Descriptor(dtype.name, tuple(tensor.shape)), axes)
    except InvalidRequest as error:
        yield f"{key}: {error.message}"
    yield from _of_made_inputs(key, table, len(axes), inputs)


def _of_made_inputs(key: str, table: InputTable, ragged_axes: int, inputs: Signatures) -> Iterator[str]:
    for kind in ("mask", "positions"):
        if (made := inputs.get(getattr(table, kind))) and len(made.shape) != 1 + ragged_axes:
            yield f"{key}.{kind} has rank {1 + ragged_axes}, and {made.name} the shape {made.shape}"
    for kind in ("lengths", "fractions"):
        if (made := inputs.get(getattr(table, kind))) and made.shape[1:] not in ([], [1], [OPEN]):
            yield f"{key}.{kind} is one number for each row, and {made.name} has the shape {made.shape}"
    if (made := inputs.get(table.fractions or "")) and not ((dtype := lookup_dtype(made.datatype)) and dtype.is_float):
        yield f"{key}.fractions needs a floating-point input, and {made.name} is {made.datatype}"


def _of_axes(key: str, axes: list[int], tensor: Signature) -> Iterator[str]:
    rank = len(tensor.shape)
    if not all(-rank < axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        yield f"{key} is {axes}, and {tensor.name} has the shape {tensor.shape}"
