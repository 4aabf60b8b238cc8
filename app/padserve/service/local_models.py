"""The models that padserve runs itself: `pad`, named pads and letterboxes."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from padserve.backends.names import BackendChoice, BackendName
from padserve.core.descriptor import Descriptor
from padserve.core.dialects import from_flat
from padserve.core.dtypes import Array, find_dtype
from padserve.core.layer import VALUE_FIELDS, Layer
from padserve.core.letterbox import LetterboxFields
from padserve.core.outline import USUAL_RANK
from padserve.core.pipeline import Pipeline, plan_layers
from padserve.core.plan import OPEN
from padserve.core.regions import Region, read_regions
from padserve.core.schema import MAX_RANK, Schema
from padserve.errors import InvalidRequest
from padserve.formats.arrays import dtype_name
from padserve.formats.descriptions import VERSION, Description
from padserve.formats.open_inference import InferCall, InferResult, Signature, datatype
from padserve.formats.query import LETTERBOX_QUERY_FIELDS, QUERY_FIELDS, read_text
from padserve.models.kinds import LayersModel, LetterboxModel
from padserve.service.execution import run_job
from padserve.service.jobs import PadJob
from padserve.service.letterbox_jobs import Letterboxer
from padserve.service.model import Model, check_version
from padserve.service.pad_jobs import plan_model, within_limits
from padserve.service.service import Service
from padserve.service.ticket import Ticket

_PAD_PARAMETERS = frozenset(Layer.model_fields) - {"paddings", "fit"}
_LAYER_PARAMETERS = frozenset(
    {*Layer.model_fields, "layers", "pads", "constant_value", *(key for key in QUERY_FIELDS if key.startswith("fit_"))}
)
"""All that someone could take for a way to shape the pad. Each is either obeyed or refused."""
_LETTERBOX_PARAMETERS = _LAYER_PARAMETERS | LetterboxFields.model_fields.keys()
_MOST_ELEMENTS = {"pads": 3 * MAX_RANK, "axes": MAX_RANK, "constant_value": 1}


class _Parameters(Schema):
    backend: BackendChoice = "auto"


class LocalModel(Model):
    def __init__(self, name: str, inputs: list[Signature], outputs: list[Signature]) -> None:
        """Metadata must name one type and rank, even where any tensor will do."""
        self.name, self._description = name, Description(name, inputs, outputs, "padserve")
        self.input_names = [tensor.name for tensor in inputs]
        self.output_names = [tensor.name for tensor in outputs]

    async def describe(self, version: str) -> Description:
        check_version(version)
        return self._description

    async def is_ready(self, version: str) -> bool:
        check_version(version)
        return True

    def _check(self, version: str, inputs: Mapping[str, Array]) -> None:
        check_version(version)
        if "data" not in inputs:
            raise InvalidRequest("the input data is required", "data")
        for name, array in inputs.items():
            if name != "data" and array.size > (most := _MOST_ELEMENTS[name]):
                raise InvalidRequest(f"{name} has {array.size} elements, and at most {most} belong", name)


class _PaddingModel(LocalModel):
    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: dict[str, Array]) -> InferResult:
        self._check(version, inputs)
        data = inputs.pop("data")
        key = (call, *map(np.ndarray.tobytes, inputs.values()))
        if (known := ticket.service.known.get(key)) is None:
            for name, array in {"data": data, **inputs}.items():
                find_dtype(dtype_name(array), name)  # It refuses byte strings.
            tensor = Descriptor(dtype_name(data), data.shape, self.fixed.quantization)
            pipeline = self._plan(ticket.service, call, tensor, inputs)
            known = PadJob(pipeline, _backend(call) or "auto"), np.array(pipeline.paddings, np.int64).reshape(-1, 2)
            if call.is_kept:
                ticket.service.known.remember(key, known)
        job, paddings = known
        [output] = await run_job(ticket, job, [data])
        return InferResult({"output": np.ndarray(job.output.shape, data.dtype, output), "paddings": paddings}, VERSION)

    @abstractmethod
    def _plan(self, service: Service, call: InferCall, data: Descriptor, others: Mapping[str, Array]) -> Pipeline: ...


class OnnxPad(_PaddingModel):
    """The built-in `pad`: ONNX's Pad, in any dialect."""

    def __init__(self) -> None:
        any_tensor = [OPEN] * USUAL_RANK
        required = [Signature("data", "FP32", any_tensor), Signature("pads", "INT64", [OPEN])]
        optional = [Signature("constant_value", "FP32", [1], True), Signature("axes", "INT64", [OPEN], True)]
        super().__init__("pad", required + optional, [Signature("output", "FP32", any_tensor)])

    def _plan(self, service: Service, call: InferCall, data: Descriptor, others: Mapping[str, Array]) -> Pipeline:
        given = {key: value for key, value in call.parameters.items() if key in _PAD_PARAMETERS and value is not None}
        _refuse_parameters(call, _LAYER_PARAMETERS - _PAD_PARAMETERS, f"pad takes {', '.join(sorted(_PAD_PARAMETERS))}")
        if "pads" not in others:
            raise InvalidRequest("the input pads is required", "pads")
        # A parameter may be text, since Triton's clients can send no list.
        fields = {key: read_text(key, value) if isinstance(value, str) else value for key, value in given.items()}
        fields["dialect"] = fields.get("dialect") or "onnx"
        fields["paddings"] = from_flat(others["pads"].ravel().tolist(), fields["dialect"])
        if "axes" in others:
            _refuse_twice("axes", fields.keys() & {"axes"})
            fields["axes"] = others["axes"].ravel()
        if "constant_value" in others and others["constant_value"].size:
            _refuse_twice("constant_value", fields.keys() & VALUE_FIELDS)
            fields["pad_value"] = others["constant_value"].flat[0]
        return within_limits(service, plan_layers([Layer.parse(fields)], data))


class NamedPad(_PaddingModel):
    def __init__(self, definition: LayersModel) -> None:
        self._definition, self.fixed = definition, definition.input
        taken, made = map(list, definition.shapes)
        element = datatype(definition.input.dtype or "float32")
        outputs = [Signature("output", element, made), Signature("paddings", "INT64", [len(made), 2])]
        super().__init__(definition.name, [Signature("data", element, taken)], outputs)

    def _plan(self, service: Service, call: InferCall, data: Descriptor, others: Mapping[str, Array]) -> Pipeline:
        _refuse_parameters(call, _LAYER_PARAMETERS)
        return plan_model(service, self._definition, data)


class NamedLetterbox(LocalModel):
    def __init__(self, definition: LetterboxModel) -> None:
        self._letterbox, self.fixed = definition.letterbox, definition.input
        taken, made = map(list, definition.shapes)
        outputs = [
            Signature("output", datatype(find_dtype(self._letterbox.dtype).name), made),
            Signature("paddings", "INT64", [2, 2]),
            Signature("scale", "FP64", [2]),
            Signature("source_shape", "INT64", [2]),
            Signature("region", "INT64", [4]),
        ]
        self._facts = outputs[1:]
        if self._letterbox.return_mask:
            outputs.append(Signature("mask", "BOOL", made[1:] if self._letterbox.layout == "chw" else made[:2]))
        super().__init__(definition.name, [Signature("data", "UINT8", taken)], outputs)

    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: dict[str, Array]) -> InferResult:
        self._check(version, inputs)
        _refuse_parameters(call, _LETTERBOX_PARAMETERS)
        data = inputs["data"]
        if data.dtype.hasobject and data.size != 1:
            raise InvalidRequest(f"data holds {data.size} files, and a letterbox model takes one", "data")
        if (regions := call.parameters.get("regions")) is not None:
            regions = await ticket.compute(len(call.parameters_text), partial(_read_regions, regions))
        letterbox, backend = self._letterbox, _backend(call) or self._letterbox.backend
        letterboxer = Letterboxer(ticket, letterbox, backend, regions=regions, returns_mask=letterbox.return_mask)
        output, placements, mask = await letterboxer.run(data.item() if data.dtype.hasobject else data, "data")
        outputs, batch_axis = {"output": output}, () if regions is None else (len(regions),)
        for fact in self._facts:
            values = np.array([getattr(each, fact.name) for each in placements], find_dtype(fact.datatype).numpy)
            outputs[fact.name] = values.reshape(*batch_axis, *fact.shape)
        return InferResult(outputs if mask is None else outputs | {"mask": mask}, VERSION)


def _read_regions(given: Any) -> list[Region]:
    """They may be text, as in a query, since Triton's clients can send no list."""
    return read_regions(read_text("regions", given, LETTERBOX_QUERY_FIELDS) if isinstance(given, str) else given)


def _backend(call: InferCall) -> BackendName | None:
    backend = call.parameters.get("backend")
    return None if backend is None else _Parameters.parse({"backend": backend}).backend


def _refuse_parameters(
    call: InferCall, keys: frozenset[str], cause: str = "a named model fixes its own layers"
) -> None:
    for key, value in call.parameters.items():
        if key in keys and value is not None:
            raise InvalidRequest(f"the parameter {key} is refused: {cause}", f"parameters.{key}")


def _refuse_twice(name: str, parameters: set[str]) -> None:
    for key in parameters:
        raise InvalidRequest(f"give the input {name} or the parameter {key}, not both", f"parameters.{key}")
