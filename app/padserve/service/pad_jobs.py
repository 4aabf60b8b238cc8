"""From a validated request to its plans, held to the service's models and limits."""

from collections.abc import Callable
from math import prod
from types import NoneType
from typing import Any, NamedTuple

from padserve.api.keywords import spelling
from padserve.backends.names import BackendName
from padserve.core.batch import Batch, check_alike, shapes_of
from padserve.core.descriptor import Descriptor, is_plain_shape
from padserve.core.dtypes import DType
from padserve.core.pipeline import Pipeline, Planner
from padserve.errors import InvalidRequest, PadError
from padserve.formats.payloads import BytesPayload, Payload
from padserve.formats.schemas.requests import CollateRequest, PadRequest, Tensor
from padserve.models.kinds import LayersModel, letterbox_hint
from padserve.service.jobs import PadJob
from padserve.service.service import Service

_PLAIN_AMOUNTS = frozenset({NoneType, int, list})
_LONGEST_SPELLING = 1024


class _Validated(NamedTuple):
    """A request without its data, shape and amounts."""

    tensor: Tensor
    backend: BackendName
    layers: Planner | str
    """The request's own layers, or the name of its model."""
    element: DType | None
    """The element type, if any shape will do. None where a model or a per-channel quantization limits the shape."""


def read_pad(
    service: Service, document: Any, parse: Callable[[Any], PadRequest] = PadRequest.parse, field: str | None = "tensor"
) -> tuple[PadJob, Payload]:
    """Ragged traffic differs in shape and amounts alone, so the rest of a request is validated once.

    `field` is as for `Tensor.resolve`.
    """
    key = _key_without_shape(document)
    data = document["tensor"].get("data") if key else None
    if isinstance(data, Payload) and (job := plan_known_pad(service, document, data, field)):
        return job, data
    request = parse(document)
    tensor, layers = request.tensor, _layers_of(request)
    job = PadJob(_plan(service, layers, tensor, None, field), request.backend)
    if key and len(key) <= _LONGEST_SPELLING:
        takes_any_shape = request.model is None and not (tensor.quantization and tensor.quantization.per_channel)
        element = job.output.element if takes_any_shape else None
        without_data = tensor.model_copy(update={"data": None})
        service.known.remember(key, _Validated(without_data, request.backend, layers, element))
    return job, tensor.data


def plan_known_pad(service: Service, document: Any, data: Payload, field: str | None = "tensor") -> PadJob | None:
    """The job of a request that differs from a validated one in shape, amounts and data alone. Else None.

    It is also None for a faulty request: of several faults, the one that is named must not depend on earlier requests.
    """
    known: _Validated | None = service.known.get(_key_without_shape(document))
    if known is None:
        return None
    tensor, backend, layers, element = known
    shape, paddings = document["tensor"]["shape"], document.get("paddings")
    try:
        if element and type(data) is BytesPayload and 0 < prod(shape) * element.numpy.itemsize == len(data.view):
            assert not isinstance(layers, str)
            pipeline = layers.plan(Descriptor(element.name, tuple(shape), tensor.quantization), paddings)
            return PadJob(within_limits(service, pipeline), backend)
        tensor = tensor.model_copy(update={"shape": shape, "data": data})
        return PadJob(_plan(service, layers, tensor, paddings, field), backend)
    except PadError:
        return None


def _key_without_shape(document: Any) -> bytes | None:
    """All of a request but its shape, amounts and data. None where the first two need validation themselves."""
    if type(document) is not dict or type(tensor := document.get("tensor")) is not dict:
        return None
    paddings = document.get("paddings")
    if type(paddings) not in _PLAIN_AMOUNTS or not is_plain_shape(tensor.get("shape")):
        return None
    return spelling({**document, "tensor": {**tensor, "shape": None, "data": None}, "paddings": paddings is None})


def plan_without_data(service: Service, request: PadRequest, any_size: bool = False) -> Pipeline:
    """With `any_size`, the request's own layers may give more than the service would pad."""
    layers = _layers_of(request)
    if any_size and isinstance(layers, Planner):
        return layers.plan(request.tensor.resolve("tensor", needs_data=False))
    return _plan(service, layers, request.tensor, None, "tensor", needs_data=False)


def _layers_of(request: PadRequest) -> Planner | str:
    if request.model is not None:
        return request.model
    return Planner(request.layers or [request.model_copy(update={"tensor": None})], listed=request.layers is not None)


def _plan(
    service: Service, layers: Planner | str, tensor: Tensor, paddings: Any, field: str | None, needs_data: bool = True
) -> Pipeline:
    if isinstance(layers, str):
        model = service.model(layers, LayersModel)
        return plan_model(service, model, tensor.resolve(field, model.input, needs_data))
    return within_limits(service, layers.plan(tensor.resolve(field, needs_data=needs_data), paddings))


def plan_model(service: Service, model: LayersModel, tensor: Descriptor) -> Pipeline:
    try:
        return within_limits(service, model.planner.plan(tensor))
    except InvalidRequest as error:
        raise letterbox_hint(service.models, model, error) from None


def within_limits(service: Service, pipeline: Pipeline) -> Pipeline:
    steps = pipeline.steps
    for index, step in enumerate(steps):
        service.check_output(step.output, f"the output of layer {index}" if len(steps) > 1 else "the output")
    return pipeline


def plan_collate(service: Service, request: CollateRequest) -> tuple[list[Descriptor], Batch]:
    """The items and their batch."""
    items = [tensor.resolve(f"tensors.{index}") for index, tensor in enumerate(request.tensors)]
    check_alike(items)
    payloads = [tensor.data for tensor in request.tensors]
    if odd := next((payload for payload in payloads if payload.is_list != payloads[0].is_list), None):
        raise InvalidRequest(f"{odd.field} and tensors.0.data must both be lists, or both bytes", odd.field)
    batch = request.apply(items[0], shapes_of([item.shape for item in items]))
    for key, tensor in zip(("tensor", "mask"), batch.outputs, strict=False):
        service.check_output(tensor, f"the batch's {key}")
    return items, batch
