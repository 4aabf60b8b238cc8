"""The models of the Open Inference Protocol, whichever transport carries it. None stands for the built-in `pad`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from padserve.backends.names import BackendChoice, BackendName
from padserve.core.dialects import from_flat
from padserve.core.dtypes import Array
from padserve.core.layer import VALUE_FIELDS, Layer
from padserve.core.memory import as_bytes
from padserve.core.outline import USUAL_RANK
from padserve.core.pipeline import Pipeline
from padserve.core.plan import OPEN
from padserve.core.schema import MAX_RANK, Schema
from padserve.errors import InvalidRequest, NotFound
from padserve.formats.inference import datatype
from padserve.formats.query import QUERY_FIELDS, read_text
from padserve.formats.schemas.requests import Tensor
from padserve.models.named import NamedModel
from padserve.service.planning import plan_model, plan_within_limits
from padserve.service.service import Service

VERSION = "1"
_PAD_INPUTS = ("data", "pads", "constant_value", "axes")
_PAD_PARAMETERS = frozenset(Layer.model_fields) - {"paddings", "fit"}
_LAYER_PARAMETERS = frozenset(
    {*Layer.model_fields, "layers", "pads", "constant_value", *(key for key in QUERY_FIELDS if key.startswith("fit_"))}
)
"""All that someone could take for a way to shape the pad. Each is either obeyed or refused."""


class Signature(NamedTuple):
    """A model's input or output, as its metadata gives it."""

    name: str
    datatype: str
    shape: list[int]
    is_optional: bool = False


class _Parameters(Schema):
    backend: BackendChoice = "auto"


def find_model(service: Service, name: str, version: str = VERSION) -> NamedModel | None:
    if version != VERSION:
        raise NotFound(f"every model has the one version {VERSION}")
    return None if name == "pad" else service.model(name)


def input_names(model: NamedModel | None) -> tuple[str, ...]:
    return ("data",) if model else _PAD_INPUTS


def output_names(model: NamedModel | None) -> tuple[str, ...]:
    return ("output", "paddings") if model else ("output",)


def signatures(model: NamedModel | None) -> tuple[list[Signature], list[Signature]]:
    """The inputs and the outputs. Metadata must name one type and rank, even where any tensor will do."""
    element = datatype((model and model.input.dtype) or "float32")
    taken, made = map(list, model.shapes if model else [[OPEN] * USUAL_RANK] * 2)
    data, output = Signature("data", element, taken), Signature("output", element, made)
    if model:
        return [data], [output, Signature("paddings", "INT64", [len(made), 2])]
    optional = [Signature("constant_value", element, [1], True), Signature("axes", "INT64", [OPEN], True)]
    return [data, Signature("pads", "INT64", [OPEN]), *optional], [output]


def plan_inference(
    service: Service, model: NamedModel | None, tensors: Mapping[str, Tensor], parameters: Mapping[str, Any]
) -> tuple[Pipeline, BackendName]:
    if "data" not in tensors:
        raise InvalidRequest("the input data is required", "data")
    backend = _Parameters.parse({"backend": parameters.get("backend")}).backend
    fields = {key: value for key, value in parameters.items() if key in _LAYER_PARAMETERS and value is not None}
    for key in fields:
        if model or key not in _PAD_PARAMETERS:
            cause = "a named model fixes its own layers" if model else f"pad takes {', '.join(sorted(_PAD_PARAMETERS))}"
            raise InvalidRequest(f"the parameter {key} is refused: {cause}", f"parameters.{key}")
    if model:
        return plan_model(service, model, tensors["data"], "data"), backend
    layer = _pad_layer(tensors, fields)
    return plan_within_limits(service, [layer], tensors["data"].resolve("data"), listed=False), backend


def _pad_layer(tensors: Mapping[str, Tensor], parameters: Mapping[str, Any]) -> Layer:
    """ONNX's Pad, in any dialect. A parameter may be text, since Triton's clients can send no list."""
    if "pads" not in tensors:
        raise InvalidRequest("the input pads is required", "pads")
    fields = {key: read_text(key, value) if isinstance(value, str) else value for key, value in parameters.items()}
    fields["dialect"] = fields.get("dialect") or "onnx"
    fields["paddings"] = from_flat(_small_input(tensors, "pads", 3 * MAX_RANK).tolist(), fields["dialect"])
    if "axes" in tensors:
        _refuse_twice("axes", fields.keys() & {"axes"})
        fields["axes"] = _small_input(tensors, "axes", MAX_RANK)
    if "constant_value" in tensors and (value := _small_input(tensors, "constant_value", 1)).size:
        _refuse_twice("constant_value", fields.keys() & VALUE_FIELDS)
        fields["pad_value"] = value[0]
    return Layer.parse(fields)


def _refuse_twice(name: str, parameters: set[str]) -> None:
    for key in parameters:
        raise InvalidRequest(f"give the input {name} or the parameter {key}, not both", f"parameters.{key}")


def _small_input(tensors: Mapping[str, Tensor], name: str, longest: int) -> Array:
    tensor = tensors[name].resolve(name)
    if tensor.size > longest:
        raise InvalidRequest(f"{name} has {tensor.size} elements, and at most {longest} belong", name)
    return as_bytes(tensors[name].data.load(tensor)).view(tensor.element.numpy)
