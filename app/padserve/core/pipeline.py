"""Layers applied in order to a descriptor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from padserve.core.descriptor import Descriptor
from padserve.core.fusion import fuse
from padserve.core.layer import LayerFields, Step
from padserve.core.plan import Plan
from padserve.errors import InvalidRequest


class Pipeline(NamedTuple):
    input: Descriptor
    steps: tuple[Step, ...]
    plans: tuple[Plan, ...]
    """The steps' plans, fused."""

    @property
    def output(self) -> Descriptor:
        return self.steps[-1].output

    @property
    def paddings(self) -> list[list[int]]:
        """For each axis, `[before, after]` summed over the layers."""
        totals = [list(pair) for pair in self.steps[0].paddings]
        for step in self.steps[1:]:
            for total, (before, after) in zip(totals, step.paddings, strict=True):
                total[0] += before
                total[1] += after
        return totals

    def to_json(self) -> dict[str, Any]:
        return {
            "tensor": {"quantization": None, **self.output.to_json()},
            "paddings": self.paddings,
            "layers": [{"shape": list(step.output.shape), "pad_value": step.pad_value} for step in self.steps],
        }


def apply_layers(layers: Sequence[LayerFields], tensor: Descriptor, listed: bool) -> list[Step]:
    """`listed` says that the caller wrote a list of layers, so that a refusal gives the layer's index."""
    steps: list[Step] = []
    for index, layer in enumerate(layers):
        try:
            steps.append(layer.apply(steps[-1].output if steps else tensor))
        except InvalidRequest as error:
            raise (error.within(f"layers.{index}") if listed else error) from None
    return steps


def plan_layers(layers: Sequence[LayerFields], tensor: Descriptor, listed: bool = False) -> Pipeline:
    steps = apply_layers(layers, tensor, listed)
    return Pipeline(tensor, tuple(steps), (steps[0].plan,) if len(steps) == 1 else fuse([step.plan for step in steps]))
