"""A gRPC call."""

from typing import Any

from padserve.gateway.upstreams.passing import Destination
from padserve.repository.served import Repository
from padserve.server.grpc.intake import Intake
from padserve.service.model import Model
from padserve.service.ticket import Ticket


class Call(Ticket):
    """The service's ticket, with what gRPC adds to a request."""

    def __init__(self, repository: Repository, intake: Intake, method: str, context: Any) -> None:
        self.repository, self.intake, self.method, self.context = repository, intake, method, context
        self.headers = dict(context.invocation_metadata())
        self.trailers: list[tuple[str, Any]] = []
        """The upstream's trailing metadata, for a call that passed through."""
        request_id, traceparent = (self.headers.get(name, "").encode() for name in ("x-request-id", "traceparent"))
        super().__init__(repository.service, request_id, traceparent)

    def admit_to(self, name: str, is_counted: bool = False) -> Model | None:
        """Admit the call to the model of that name, and return the model. None if padserve has no such model."""
        if model := self.repository.get(name):
            model.admit(self, is_counted)
        return model

    async def destination(self, model: Model | None, name: str, version: str) -> Destination | None:
        return await self.repository.destination("grpc", model, name, version)
