"""The one interface of `pad`, named pads, letterboxes and gateway models, for any door."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from padserve.core.descriptor import TensorSpec
from padserve.core.dtypes import Array
from padserve.errors import NotFound
from padserve.formats.arrays import held_bytes
from padserve.formats.descriptions import VERSION, Description
from padserve.formats.open_inference import InferCall, InferResult
from padserve.formats.schemas.requests import ANY_TENSOR, STRINGS, Tensor
from padserve.service.ticket import Ticket


class Model(ABC):
    """In every method, `version` is empty where the request names none."""

    name: str
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    """This and `input_names` are None for a model that checks the names itself."""
    fixed: TensorSpec = ANY_TENSOR
    """What an input must agree with, and may leave out."""
    ignored_headers: frozenset[str] | None = None
    """The request headers that make no difference to the model. None if it reads no header at all."""

    def own_headers(self, pairs: Iterable[tuple[str, str | bytes]]) -> dict[str, str]:
        """Of a request's headers, those that the model may read."""
        return {}

    def changes(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        """Whether padserve has anything to do to a request whose inputs have these shapes."""
        return True

    def admit(self, ticket: Ticket, is_counted: bool) -> None:  # noqa: B027
        """A door calls this as soon as it knows that a request is for this model, before the body if it can.

        Only a request for outputs counts in the model's own metrics.
        """

    @abstractmethod
    async def describe(self, version: str) -> Description: ...

    @abstractmethod
    async def is_ready(self, version: str) -> bool:
        """Whether the model can answer, leaving aside whether the server is starting or draining."""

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
