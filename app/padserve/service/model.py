"""The one interface of `pad`, named pads, letterboxes and gateway models, for any door."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from padserve.core.descriptor import TensorSpec
from padserve.core.dtypes import Array
from padserve.errors import NotFound
from padserve.formats.arrays import held_bytes
from padserve.formats.open_inference import InferCall, InferResult, Signature
from padserve.formats.schemas.requests import ANY_TENSOR, STRINGS, Tensor
from padserve.service.budget import Share
from padserve.service.ticket import Ticket

VERSION = "1"


class Description(NamedTuple):
    name: str
    inputs: list[Signature]
    outputs: list[Signature]
    platform: str = "padserve"
    most_rows: int = 0
    """0 for a model with no batch axis."""

    def metadata(self) -> dict[str, Any]:
        inputs, outputs = (
            [{"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape} for tensor in tensors]
            for tensors in (self.inputs, self.outputs)
        )
        about = {"name": self.name, "versions": [VERSION], "platform": self.platform}
        return {**about, "inputs": inputs, "outputs": outputs}

    def config(self) -> dict[str, Any]:
        """In the form of Triton's model configuration, whose `dims` leave the batch axis out."""
        about = {"name": self.name, "platform": self.platform, "backend": "padserve", "max_batch_size": self.most_rows}
        inputs = [{**self._configured(given), "optional": given.is_optional} for given in self.inputs]
        return {**about, "input": inputs, "output": list(map(self._configured, self.outputs))}

    def _configured(self, tensor: Signature) -> dict[str, Any]:
        data_type = "TYPE_STRING" if tensor.datatype == "BYTES" else f"TYPE_{tensor.datatype}"
        return {"name": tensor.name, "data_type": data_type, "dims": tensor.shape[bool(self.most_rows) :]}


class Model(ABC):
    """A `version` is empty where the request names none."""

    name: str
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    """Both are None for a model that checks the names itself."""
    fixed: TensorSpec = ANY_TENSOR
    """What an input must agree with, and may leave out."""
    share: Share | None = None
    """For a model whose requests may wait long."""

    @abstractmethod
    async def describe(self, version: str) -> Description: ...

    @abstractmethod
    async def is_ready(self, version: str) -> bool:
        """Apart from the state of the server itself."""

    @abstractmethod
    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: dict[str, Array]) -> InferResult:
        """The outputs, the wanted ones at least, which the ticket then holds. The model may change `inputs`."""

    async def load(self, ticket: Ticket, tensors: Mapping[str, Tensor]) -> dict[str, Array]:
        """A request's tensors as arrays. The ticket holds those that are not views of the body."""
        inputs = {}
        for name, tensor in tensors.items():
            if tensor.dtype == STRINGS:
                inputs[name] = await ticket.decode(partial(tensor.strings, name), 2 * len(ticket.body))
                await ticket.hold(held_bytes(inputs[name]))
            elif tensor.data is None or tensor.data.is_in_place:
                inputs[name] = tensor.array(name, self.fixed)
                await ticket.hold(tensor.data.held_bytes)
            else:
                resolved = await ticket.decode(partial(tensor.resolve, name, self.fixed))
                await ticket.hold(resolved.nbytes)
                inputs[name] = await ticket.decode(partial(tensor.load, resolved))
        return inputs


def check_version(version: str) -> None:
    if version not in ("", VERSION):
        raise NotFound(f"the model has the one version {VERSION}")
