"""The models of the Open Inference Protocol, whichever transport carries it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from padserve.backends.names import BackendChoice, BackendName
from padserve.core.descriptor import Descriptor
from padserve.core.dialects import from_flat
from padserve.core.dtypes import Array, find_dtype
from padserve.core.layer import VALUE_FIELDS, Layer
from padserve.core.letterbox import LetterboxFields
from padserve.core.memory import as_bytes
from padserve.core.outline import USUAL_RANK
from padserve.core.pipeline import plan_layers
from padserve.core.plan import OPEN
from padserve.core.schema import MAX_RANK, Schema
from padserve.errors import InvalidRequest, NotFound
from padserve.formats.inference import Signature, datatype
from padserve.formats.payloads import Payload
from padserve.formats.query import QUERY_FIELDS, read_text
from padserve.formats.schemas.requests import STRINGS, Tensor
from padserve.models.kinds import LayersModel, LetterboxModel, NamedModel
from padserve.service.jobs import Job, PadJob
from padserve.service.letterboxing import Boxing, picture_bytes
from padserve.service.planning import plan_model, within_limits
from padserve.service.service import Service
from padserve.service.ticket import Ticket

if TYPE_CHECKING:
    from padserve.service.gateway import Gateway

VERSION = "1"
_PAD_INPUTS = ("data", "pads", "constant_value", "axes")
_PAD_PARAMETERS = frozenset(Layer.model_fields) - {"paddings", "fit"}
_LAYER_PARAMETERS = frozenset(
    {*Layer.model_fields, "layers", "pads", "constant_value", *(key for key in QUERY_FIELDS if key.startswith("fit_"))}
)
"""All that someone could take for a way to shape the pad. Each is either obeyed or refused."""
_LETTERBOX_PARAMETERS = _LAYER_PARAMETERS | LetterboxFields.model_fields.keys()
LocalModel = LayersModel | LetterboxModel | None
"""None stands for the built-in `pad`."""


class _Parameters(Schema):
    backend: BackendChoice = "auto"


class InferCall(NamedTuple):
    """A request as any transport gives it."""

    id: str | None
    tensors: Mapping[str, Tensor]
    parameters: Mapping[str, Any]
    wanted: Mapping[str, bool]
    """The outputs to send, and whether each is binary. For a gateway it may be empty, which stands for all."""
    input_parameters: Mapping[str, Mapping[str, Any]] = {}
    is_binary_default: bool = False


class Inference(NamedTuple):
    job: Job
    payload: Payload
    output: Descriptor
    facts: Mapping[str, Array]
    """The other outputs, which the plan alone decides."""


def find_gateway(service: Service, name: str, version: str = VERSION) -> "Gateway | None":
    _check_version(version)
    return service.gateways.get(name)


def _check_version(version: str) -> None:
    if version != VERSION:
        raise NotFound(f"every model has the one version {VERSION}")


def find_model(service: Service, name: str, version: str = VERSION) -> LocalModel:
    """For a name that is not a gateway's."""
    _check_version(version)
    return None if name == "pad" else service.model(name, NamedModel)  # type: ignore[return-value]


def input_names(model: LocalModel) -> tuple[str, ...]:
    return ("data",) if model else _PAD_INPUTS


def output_names(model: LocalModel) -> tuple[str, ...]:
    if isinstance(model, LetterboxModel):
        return "output", "paddings", "scale", "source_shape"
    return ("output", "paddings") if model else ("output",)


def signatures(model: LocalModel) -> tuple[list[Signature], list[Signature]]:
    """The inputs and the outputs. Metadata must name one type and rank, even where any tensor will do."""
    taken, made = map(list, model.shapes if model else [[OPEN] * USUAL_RANK] * 2)
    if isinstance(model, LetterboxModel):
        output = Signature("output", datatype(find_dtype(model.letterbox.dtype).name), made)
        placement = [("paddings", "INT64", [2, 2]), ("scale", "FP64", [2]), ("source_shape", "INT64", [2])]
        return [Signature("data", "UINT8", taken)], [output, *(Signature(*each) for each in placement)]
    element = datatype((model and model.input.dtype) or "float32")
    data, output = Signature("data", element, taken), Signature("output", element, made)
    if model:
        return [data], [output, Signature("paddings", "INT64", [len(made), 2])]
    optional = [Signature("constant_value", element, [1], True), Signature("axes", "INT64", [OPEN], True)]
    return [data, Signature("pads", "INT64", [OPEN]), *optional], [output]


async def plan_inference(
    ticket: Ticket, model: LocalModel, read: Callable[[], InferCall]
) -> tuple[InferCall, Inference]:
    """`read` makes sense of the ticket's body."""
    if not isinstance(model, LetterboxModel):
        return await ticket.decode(lambda: _plan_pad(ticket.service, model, read()))
    call = await ticket.decode(read)
    backend, _ = _read_parameters(model, call)
    boxing, data = (
        Boxing(ticket, model.letterbox, backend or model.letterbox.backend, model.input),
        call.tensors["data"],
    )
    if data.dtype == STRINGS:
        job, payload = await boxing.of_file(await ticket.decode(partial(_one_file, data), len(ticket.body)), "data")
    else:
        job, payload = await boxing.of_tensor(data, "data")
    return call, Inference(job, payload, job.output, {k: np.array(v) for k, v in job.placement.to_json().items()})


def _one_file(tensor: Tensor) -> bytes:
    if (files := tensor.strings("data")).size != 1:
        raise InvalidRequest(f"data holds {files.size} files, and a letterbox model takes one", "data")
    return picture_bytes(files.item())


def _read_parameters(model: LocalModel, call: InferCall) -> tuple[BackendName | None, dict[str, Any]]:
    """The backend, and the layer's fields."""
    if "data" not in call.tensors:
        raise InvalidRequest("the input data is required", "data")
    known = _LETTERBOX_PARAMETERS if isinstance(model, LetterboxModel) else _LAYER_PARAMETERS
    fields = {key: value for key, value in call.parameters.items() if key in known and value is not None}
    for key in fields:
        if model or key not in _PAD_PARAMETERS:
            cause = "a named model fixes its own layers" if model else f"pad takes {', '.join(sorted(_PAD_PARAMETERS))}"
            raise InvalidRequest(f"the parameter {key} is refused: {cause}", f"parameters.{key}")
    backend = call.parameters.get("backend")
    return None if backend is None else _Parameters.parse({"backend": backend}).backend, fields


def _plan_pad(service: Service, model: LayersModel | None, call: InferCall) -> tuple[InferCall, Inference]:
    (backend, fields), data = _read_parameters(model, call), call.tensors["data"]
    if model:
        pipeline = plan_model(service, model, data, "data")
    else:
        layer = _pad_layer(call.tensors, fields)
        pipeline = within_limits(service, plan_layers([layer], data.resolve("data")))
    facts = {"paddings": np.array(pipeline.paddings, np.int64).reshape(-1, 2)} if model else {}
    return call, Inference(PadJob(pipeline, backend or "auto"), data.data, pipeline.output, facts)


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
