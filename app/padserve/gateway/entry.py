"""A request in a gateway model's queue."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from padserve.errors import PadError
from padserve.formats.open_inference import InferCall
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Answer
from padserve.gateway.proof import Span
from padserve.gateway.request import Request, RequestPlan
from padserve.service.ticket import Ticket


class Kind(NamedTuple):
    """Only requests of one kind share a batch, and each kind has its own proof."""

    version: str
    tensors: str
    """The inputs' names and dtypes, and their shapes apart from the ragged axes."""
    parameters: bytes
    headers: frozenset[tuple[str, str]]
    outputs: Hashable
    is_trimmed: bool

    @classmethod
    def of(cls, agreement: Agreement, plan: RequestPlan, call: InferCall, is_trimmed: bool = False) -> "Kind":
        """A trial shows nothing of an output that it did not ask for, nor of trimming if it did not trim."""
        is_checked, headers = agreement.rule.audit.needs_proof, frozenset(call.headers.items())
        # A server that lists no outputs may give only some of them to a request that names none.
        outputs = frozenset(call.wanted) if is_checked else bool(call.wanted and not agreement.outputs)
        return cls(agreement.version, plan.kind, call.parameters_text, headers, outputs, is_trimmed and is_checked)


class Entry:
    __slots__ = (
        *("agreement", "alone", "came", "extents", "is_alone", "kind", "length", "on_answer", "priority", "request"),
        *("rows", "span", "takes_views", "ticket"),
    )

    def __init__(
        self,
        agreement: Agreement,
        request: Request,
        kind: Hashable,
        ticket: Ticket,
        on_answer: Callable[[Answer | PadError], None],
        takes_views: bool = False,
    ) -> None:
        self.agreement, self.kind, self.ticket = agreement, kind, ticket
        self.request = request
        """As a batch has it."""
        self.alone = request
        """As it goes without a proof: untrimmed."""
        self.is_alone = False
        """Whether it must go so, whatever is proven."""
        self.on_answer: Callable[[Answer | PadError], None] | None = on_answer
        """None once it has been called, or the client has left."""
        self.takes_views = takes_views
        """Whether `on_answer` is done with a small answer when it returns, so that no copy need be made."""
        plan = request.plan
        self.rows, self.length, self.extents = plan.rows, plan.length, plan.extents
        self.span: Span = plan.span
        self.priority = request.call.priority or agreement.default_priority
        self.came = 0.0

    def settle(self, answer: Answer | PadError) -> None:
        if on_answer := self.on_answer:
            self.on_answer = None
            on_answer(answer)
