"""Layers applied in order to a descriptor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from padserve.core.descriptor import Descriptor
from padserve.core.fusion import fuse
from padserve.core.layer import LayerFields
from padserve.core.plan import Plan
from padserve.core.steps import BoundLayer, Step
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
        totals = list(map(list, self.steps[0].paddings))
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


class Planner:
    """Plans validated layers for any tensor, so that a new shape costs only arithmetic."""

    def __init__(self, layers: Sequence[LayerFields], listed: bool = False) -> None:
        """`listed` says that the caller wrote a list of layers, so that a refusal gives the layer's index."""
        self._layers, self._listed = layers, listed
        self._bound: dict[tuple[int, str, int], BoundLayer] = {}
        """By the layer's index, the type and the rank."""

    def steps(self, tensor: Descriptor, paddings: Any = None) -> tuple[Step, ...]:
        """`paddings` stand for those of a single layer, and need not have been validated."""
        steps: tuple[Step, ...] = ()
        for layer in self._layers:
            try:
                key = len(steps), tensor.dtype, len(tensor.shape)
                bound = self._bound.get(key)
                if bound is None or bound.quantization is not tensor.quantization:
                    bound = self._bound[key] = BoundLayer(layer, tensor)
                steps += (step := bound.apply(tensor, paddings),)
            except InvalidRequest as error:
                raise (error.within(f"layers.{len(steps)}") if self._listed else error) from None
            tensor = step.output
        return steps

    def plan(self, tensor: Descriptor, paddings: Any = None) -> Pipeline:
        steps = self.steps(tensor, paddings)
        plans = (steps[0].plan,) if len(steps) == 1 else fuse([step.plan for step in steps])
        return Pipeline(tensor, steps, plans)


def plan_layers(layers: Sequence[LayerFields], tensor: Descriptor, listed: bool = False) -> Pipeline:
    return Planner(layers, listed).plan(tensor)
