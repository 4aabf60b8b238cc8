"""A request in a gateway model's queue."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from padserve.errors import PadError
from padserve.formats.open_inference import InferCall
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Answer, BatchReply
from padserve.gateway.proof import Span
from padserve.gateway.request import Borders, Request, RequestPlan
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


class Form(NamedTuple):
    """All of an entry that follows from its call and its shapes. A door keeps it for later requests like that."""

    agreement: Agreement
    plan: RequestPlan
    call: InferCall
    kind: Hashable
    """A `Kind`, or a value of its own for a request that shares a batch with no other."""
    priority: float
    rows: int
    length: int
    span: Span

    @classmethod
    def of(cls, agreement: Agreement, request: Request, kind: Hashable) -> "Form":
        plan, priority = request.plan, request.call.priority or agreement.default_priority
        return cls(agreement, plan, request.call, kind, priority, plan.rows, plan.length, plan.span)


class Entry(Request, ABC):
    """Its fields as a `Request` are what a batch takes of it. Each door's subclass has the inputs, and replies."""

    batch_id: bytes | None = None
    borders: Borders = MappingProxyType({})
    traceparent: str | None = None
    came: float
    serial: int
    """Both say when it was added to the queue."""

    def __init__(self, form: Form) -> None:
        self.agreement, self.plan, self.call, self.kind, self.priority, self.rows, self.length, self.span = form
        self.untrimmed: Request | None = None
        """What it goes as without a proof, if that is something else."""
        self.is_alone = False
        """Whether it must go alone, whatever is proven."""
        self.is_waiting = True
        """False once it is settled, or its client has left."""

    @property
    def extents(self) -> Sequence[int]:
        return self.plan.extents

    def untrim(self) -> None:
        if whole := self.untrimmed:
            self.plan, self.inputs, self.borders, self.untrimmed = whole.plan, whole.inputs, whole.borders, None

    @abstractmethod
    def open_ticket(self) -> Ticket:
        """The one that its memory counts under. An entry that is answered at once never needs one."""

    @abstractmethod
    def take_answer(self, answer: Answer | PadError) -> None:
        """An answer's outputs are its own, and its ticket holds them."""

    def settle(self, answer: Answer | PadError) -> None:
        if self.is_waiting:
            self.is_waiting = False
            self.take_answer(answer)

    @classmethod
    def answer_at_once(cls, entries: Sequence["Entry"], reply: BatchReply) -> None:
        """Of a batch's entries of this class, it may answer some straight from the reply, so that they wait no more."""
