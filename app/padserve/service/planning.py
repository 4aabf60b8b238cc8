"""From a validated request to its plans, held to the service's models and limits."""

from collections.abc import Sequence

from padserve.core.batch import Batch, check_alike, shapes_of
from padserve.core.descriptor import Descriptor
from padserve.core.layer import LayerFields
from padserve.core.pipeline import Pipeline, plan_layers
from padserve.errors import InvalidRequest
from padserve.formats.schemas.requests import CollateRequest, PadRequest, Tensor
from padserve.models.kinds import LayersModel, letterbox_hint
from padserve.service.service import Service


def plan_pad(service: Service, request: PadRequest, field: str | None = "tensor", needs_data: bool = True) -> Pipeline:
    """`field` is as for `Tensor.resolve`."""
    if request.model is not None:
        return plan_model(service, service.model(request.model, LayersModel), request.tensor, field, needs_data)
    tensor = request.tensor.resolve(field, needs_data=needs_data)
    return plan_within_limits(service, request.layers or [request], tensor, listed=request.layers is not None)


def plan_model(
    service: Service, model: LayersModel, tensor: Tensor, field: str | None, needs_data: bool = True
) -> Pipeline:
    resolved = tensor.resolve(field, model.input, needs_data)
    try:
        return plan_within_limits(service, model.layers, resolved, listed=len(model.layers) > 1)
    except InvalidRequest as error:
        raise letterbox_hint(service.models, model, error) from None


def plan_within_limits(service: Service, layers: Sequence[LayerFields], tensor: Descriptor, listed: bool) -> Pipeline:
    pipeline = plan_layers(layers, tensor, listed)
    for index, step in enumerate(pipeline.steps):
        service.check_output(step.output, f"the output of layer {index}" if len(layers) > 1 else "the output")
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
