"""/v1/pad, /v1/plan and /v1/collate."""

from collections.abc import Sequence
from typing import Any

from padserve.backends.base import Backend
from padserve.core.batch import check_alike, shapes_of
from padserve.core.descriptor import Descriptor
from padserve.core.pipeline import Pipeline, plan_layers
from padserve.errors import InvalidRequest
from padserve.formats import replies
from padserve.formats.codec import tensor_document
from padserve.formats.payloads import BytesPayload, Content, Payload, check_list_length
from padserve.formats.requests import CollateRequest, PadRequest
from padserve.server.exchange import Exchange, Reply
from padserve.server.gate import Endpoint
from padserve.server.orders import (
    CollateOrder,
    Order,
    PadOrder,
    check_pipeline,
    load_and_perform,
    perform,
    recall,
    remember,
)
from padserve.server.service import Service


def plan_request(service: Service, request: PadRequest, needs_data: bool = True) -> Pipeline:
    if request.model is not None:
        model = service.model(request.model)
        tensor = request.tensor.resolve("tensor", model.input, needs_data)
        pipeline = plan_layers(model.layers, tensor, listed=len(model.layers) > 1)
    else:
        tensor = request.tensor.resolve("tensor", needs_data=needs_data)
        pipeline = plan_layers(request.layers or [request], tensor, listed=request.layers is not None)
    check_pipeline(service, pipeline)
    return pipeline


class _DocumentRenderer:
    """The tensors come last, so that a reply in bytes is a short head and then the output as it lies."""

    def __init__(self, exchange: Exchange, paddings: Any, tensors: dict[str, Descriptor], as_list: bool) -> None:
        _, self._codec, self._media_type = exchange.codecs
        self._paddings, self._tensors, self._as_list = paddings, tensors, as_list
        self._heads: dict[str, bytes] = {}
        """By device, for when the request is repeated."""
        self.encoding_bytes = 0
        for tensor in tensors.values():
            if as_list:
                check_list_length(tensor.size)
            self.encoding_bytes += self._codec.encoding_bytes(tensor, as_list)

    def render(self, backend: Backend, outputs: Sequence[memoryview]) -> Reply:
        headers = [(b"content-type", self._media_type)]
        if head := self._heads.get(backend.device):
            return Reply([head, outputs[0]], headers)
        document = {"backend": backend.name, "device": backend.device, "paddings": self._paddings}
        document |= {key: tensor_document(tensor) for key, tensor in self._tensors.items()}
        pairs = zip(outputs, self._tensors.values(), strict=True)
        contents = [Content(output, tensor.element, self._as_list) for output, tensor in pairs]
        parts = self._codec.assemble(self._codec.frame(document), contents)
        if parts[-1] is outputs[0]:
            self._heads[backend.device] = b"".join(parts[:-1])
        return Reply(parts, headers)


async def pad(exchange: Exchange) -> Reply:
    """Pad a tensor by a layer's fields, by `layers` in order, or by a named `model`."""
    context = exchange.codecs
    if known := recall(exchange, context):
        return await perform(exchange, known[0], known[1:])

    def validate(document: Any) -> tuple[Order, Payload]:
        request = PadRequest.parse(document)
        pipeline, payload = plan_request(exchange.service, request), request.tensor.data
        renderer = _DocumentRenderer(exchange, pipeline.paddings, {"tensor": pipeline.output}, payload.is_list)
        return PadOrder(pipeline, request.backend, renderer), payload

    order, payload = await exchange.parse(validate)
    if isinstance(payload, BytesPayload):
        remember(exchange, context, order, payload.offset, len(payload.view))
    return await load_and_perform(exchange, order, [payload])


async def plan(exchange: Exchange) -> Reply:
    """What `/v1/pad` would give, with no data: the output's descriptor, and each layer's shape and stored value."""

    def answer(document: Any) -> Reply:
        if isinstance(document, dict) and document.get("model"):
            document.setdefault("tensor", {})  # a model may fix all of it
        return exchange.reply(plan_request(exchange.service, PadRequest.parse(document), needs_data=False).to_json())

    return await exchange.parse(answer)


async def collate(exchange: Exchange) -> Reply:
    """Pad ragged tensors to one shape and stack them on a new first axis, with a mask if asked for."""

    def validate(document: Any) -> tuple[Order, list[Payload]]:
        request = CollateRequest.parse(document)
        items = [tensor.resolve(f"tensors.{index}") for index, tensor in enumerate(request.tensors)]
        check_alike(items)
        payloads = [tensor.data for tensor in request.tensors]
        if odd := next((payload for payload in payloads if payload.is_list != payloads[0].is_list), None):
            raise InvalidRequest(f"{odd.field} and tensors.0.data must both be lists, or both bytes", odd.field)
        batch = request.apply(items[0], shapes_of([item.shape for item in items]))
        tensors = dict(zip(("tensor", "mask"), batch.outputs, strict=False))
        for key, tensor in tensors.items():
            exchange.service.check_output(tensor, f"the batch's {key}")
        renderer = _DocumentRenderer(exchange, batch.paddings, tensors, payloads[0].is_list)
        return CollateOrder(items, batch, request.backend, renderer), payloads

    return await load_and_perform(exchange, *await exchange.parse(validate))


ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/pad",
        pad,
        "Pad a tensor",
        request=PadRequest,
        example={"tensor": {"dtype": "uint8", "data": [[1, 2], [3, 4]]}, "paddings": 1, "pad_value": 9},
        reply=replies.PadReply,
    ),
    Endpoint(
        "POST",
        "/v1/plan",
        plan,
        "Plan a pad without data",
        request=PadRequest,
        example={"tensor": {"dtype": "uint8", "shape": [480, 640, 3]}, "fit": {"multiple": 64}, "axes": [0, 1]},
        reply=replies.PlanReply,
    ),
    Endpoint(
        "POST",
        "/v1/collate",
        collate,
        "Batch ragged tensors",
        request=CollateRequest,
        example={"tensors": [{"dtype": "int64", "data": [1, 2, 3]}, {"dtype": "int64", "data": [4]}], "mask": True},
        reply=replies.CollateReply,
    ),
]
