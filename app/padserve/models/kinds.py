"""What a name in the models folder may stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from padserve.backends.names import BackendChoice
from padserve.core.descriptor import TensorSpec
from padserve.core.layer import Layer
from padserve.core.letterbox import Letterbox
from padserve.core.outline import Shapes
from padserve.core.pipeline import Planner
from padserve.errors import InvalidRequest, NotFound


@dataclass(frozen=True)
class NamedModel:
    does: ClassVar[str]
    """What this kind is and where it is called, for a request that came to the wrong route."""

    name: str
    input: TensorSpec
    """What the model fixes of its input, with the dtype's canonical name. What is None is up to the request."""

    def to_json(self) -> dict[str, Any]:
        spec = self.input.to_json()
        if self.input.quantization:
            spec["quantization"] = self.input.quantization.to_json()
        return {"name": self.name, "input": spec or None, "layers": []}


@dataclass(frozen=True)
class LayersModel(NamedModel):
    does = "pads by layers: call pad, which is POST /v1/pad"

    layers: Sequence[Layer]
    shapes: Shapes
    """Of the input and the output, for metadata."""

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.layers, listed=len(self.layers) > 1)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"layers": [layer.to_json() for layer in self.layers]}


class LetterboxTable(Letterbox):
    backend: BackendChoice = "auto"


@dataclass(frozen=True)
class LetterboxModel(NamedModel):
    does = "is a letterbox: call letterbox, which is POST /v1/letterbox"

    letterbox: LetterboxTable
    shapes: Shapes

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"letterbox": self.letterbox.to_json()}


Kind = TypeVar("Kind", bound=NamedModel)


def find_model(models: Mapping[str, NamedModel], name: str, kind: type[Kind]) -> Kind:
    model = models.get(name)
    if model is None:
        known = ", ".join(list(models)[:20]) or "none"
        raise NotFound(f"there is no model {name[:80]!r}; the models are: {known}", "model")
    if not isinstance(model, kind):
        raise InvalidRequest(f"the model {name} {model.does}", "model")
    return model


def letterbox_hint(models: Mapping[str, NamedModel], model: LayersModel, error: InvalidRequest) -> InvalidRequest:
    """Padding never shrinks. Where a letterbox has this model's canvas, the refusal of a larger picture names it."""
    canvas = list(model.shapes[1][:2])
    for other in models.values() if (error.field or "").endswith("fit") else ():
        if isinstance(other, LetterboxModel) and other.letterbox.size == canvas:
            advice = f"to scale a larger picture down, use the model {other.name} on /v1/letterbox"
            return InvalidRequest(f"{error.message}; or, {advice}", error.field)
    return error
