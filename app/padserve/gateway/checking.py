"""Runs a gateway model's trials and audits, and keeps a proof for each kind of request on each replica."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

from padserve.errors import Overloaded, PadError, TooLarge, UpstreamTimeout
from padserve.formats.arrays import held_bytes
from padserve.gateway.batch import About, Answer, Batch
from padserve.gateway.cutting import RowsError, ShapeError
from padserve.gateway.difference import Difference, compare_parameters, failing
from padserve.gateway.entry import Entry, Kind
from padserve.gateway.findings import Findings
from padserve.gateway.metrics import GatewayMetrics
from padserve.gateway.proof import Harm, Lengths, Proof, Span, is_within, span_of
from padserve.gateway.request import Request, RequestPlanner, Sample
from padserve.gateway.rule import RuleFile
from padserve.gateway.splitting import Piece
from padserve.gateway.trial_rows import by_input, lopsided_rows, row_of_answer, scales_of, shortest_row, shrunk_row
from padserve.gateway.trials import Outcome, Trials, outcome_of
from padserve.gateway.upstreams.base import RefusalError
from padserve.gateway.upstreams.replicas import Replica, Replicas
from padserve.service.service import Service
from padserve.service.ticket import Ticket, describe_fault, forget_frames

log = logging.getLogger("padserve")
_MOST_PROOFS = 1024
_MOST_AUDITS = 8
_MEMBERS_WHILE_PROVING, _MEMBERS_LATER = 3, 2
"""The requests whose answers a trial compares. Before the proof is complete they go alone anyway.

A trial of trimmed requests takes one more call, and so keeps to the lesser number.
"""
_COPIES = 3
"""Of a request and its answer in an audit: what is kept of them, the second call's, and room to encode that."""

_is_alone, _span_of_entry = attrgetter("is_alone"), attrgetter("span")

Witness = Callable[[Entry, Answer], None]
"""It sees an answer just before its entry does."""


class Trial(NamedTuple):
    proof: Proof
    replica: Replica
    lengths: Lengths
    """What its batch is padded to."""
    members: list[Entry]
    """They go alone, and then a row of each goes in the batch."""
    bystander: Sample | None
    """Company for a single member, from a request that stays in the queue."""
    is_trimmed: bool


class Checker:
    def __init__(self, service: Service, file: RuleFile, replicas: Replicas, metrics: GatewayMetrics) -> None:
        self._service, self._rule, self._replicas, self._metrics = service, file.rule, replicas, metrics
        self._table, self._ignored = file.rule.audit, file.rule.batch.ignore_parameters or ()
        self.findings = Findings(file)
        self._proofs: dict[Replica, OrderedDict[Hashable, Proof]] = {}
        """For each replica, in the order of their last use."""
        self._absences: dict[Replica, int] = {}
        self._audits: set[asyncio.Task[None]] = set()

    @property
    def proofs(self) -> list[Proof]:
        return [proof for replica in self._replicas for proof in self._proofs_on(replica).values()]

    def forget(self, replica: Replica) -> None:
        self._proofs[replica], self._absences[replica] = OrderedDict(), replica.absences

    def note_version(self, entry: Entry, about: About) -> None:
        """The proof starts anew if a reply is from another version of the model than its trials were."""
        proofs = self._proofs_on(self._answering(about))
        if proof := proofs.get(entry.kind):
            proof.version = proof.version or about.version
            if proof.version != about.version:
                del proofs[entry.kind]

    def allows_anywhere(self, kind: Hashable, span: Span, in_company: bool) -> bool:
        proofs = [self._proofs_on(replica).get(kind) for replica in self._replicas]
        return not self._table.needs_proof or any(proof and proof.allows(span, in_company) for proof in proofs)

    def proof_of(self, kind: Hashable, about: About) -> Proof | None:
        """On the replica that gave this reply."""
        return self._proofs_on(self._answering(about)).get(kind)

    def allows_all(self, replica: Replica, waiting: Sequence[Entry]) -> bool:
        """Whether the waiting entries of one kind may share a batch in any way, as is usual once a model is proven."""
        if not self._table.needs_proof:
            return not waiting[0].is_alone
        proof = self._proofs_on(replica).get(waiting[0].kind)
        if proof is None or not proof.is_complete or any(map(_is_alone, waiting)):
            return False
        return proof.has_tried(span_of(map(_span_of_entry, waiting)))

    def allowed(self, replica: Replica, waiting: Sequence[Entry]) -> Sequence[Entry]:
        """Otherwise, those of them that may make a batch. None, if the oldest must go alone."""
        oldest, proof = waiting[0], self._proofs_on(replica).get(waiting[0].kind)
        if proof is None or oldest.is_alone or not proof.allows(oldest.span, in_company=False):
            return ()
        if not proof.is_complete:
            return [oldest]
        return [entry for entry in waiting if not entry.is_alone and proof.has_tried(entry.span)]

    def note_batch(self, entries: Sequence[Entry], is_kept_apart: bool) -> None:
        """It `is_kept_apart` from other waiting requests by their kind, or for want of a proof."""
        if len(entries) > 1:
            self.findings.note_shared_batch()
        elif isinstance(entries[0].kind, Kind):
            self.findings.note_lone_request(entries[0].call)
            self._metrics.count("unbatched_requests", amount=is_kept_apart)

    def vouches_for(self, entries: Sequence[Entry], span: Span, about: About) -> bool:
        """Whether a padded or trimmed batch's answers may be given out, by what is known now that they are here."""
        if not self._table.needs_proof:
            return True
        self.note_version(entries[0], about)
        proof = self.proof_of(entries[0].kind, about)
        if proof is None or not proof.allows(span, in_company=len(entries) > 1):
            return False
        # Parameters that the trials did not show may be about any of the batch's rows.
        return self._judge(proof, span, compare_parameters(proof.parameters, about.all_parameters, self._ignored))

    def note_misfit(self, replica: Replica, kind: Hashable, span: Span, error: ShapeError) -> bool:
        """For a batch whose reply has the wrong shape. Returns whether its requests now go alone."""
        if self._table.needs_proof:
            self._fail(self._proof(replica, kind), span, error)
        return self._table.needs_proof

    def begin_trial(self, replica: Replica, waiting: Sequence[Entry]) -> Trial | None:
        """A trial with some of the waiting entries of one kind, if one is due and could gain something."""
        kind = waiting[0].kind
        if not self._table.needs_proof or not isinstance(kind, Kind) or (len(waiting) == 1 and not kind.is_trimmed):
            return None
        if not (proof := self._proof(replica, kind)).may_try:
            return None
        limits = waiting[0].agreement.limits
        if limits.max_elements and not kind.is_trimmed:
            waiting = [entry for entry in waiting if limits.most_rows_of(entry.extents) > 1] or waiting[:1]
        spans = list(map(_span_of_entry, waiting))
        in_company = limits.max_size > 1 and (len(waiting) > 1 or waiting[0].rows > 1)
        if not (in_company or kind.is_trimmed) or proof.allows(span_of(spans), in_company):
            return None
        if (lengths := proof.next_trial(spans, in_company)) is None:
            return None
        room = limits.most_rows_of(lengths[: len(waiting[0].extents)])
        fitting = [entry for entry in waiting if is_within(entry.span.longest, lengths)]
        if not fitting or (in_company and room == 1 and not (kind.is_trimmed and proof.proven_lengths is None)):
            return None
        padded = self._padded(fitting[0].inputs, lengths)
        if not is_within(padded, lengths):  # The next bucket may be the very length that has failed.
            lengths = span_of(map(_span_of_entry, fitting)).longest
        shortest = min(fitting, key=lambda entry: math.prod(entry.span.shortest))
        others = [entry for entry in fitting if entry is not shortest]
        others.sort(key=lambda entry: (proof.has_tried(entry.span), -math.prod(entry.span.longest)))
        most = _MEMBERS_LATER if proof.is_complete or kind.is_trimmed else _MEMBERS_WHILE_PROVING
        members = [shortest, *others][: min(most, room)]
        bystander = None
        if len(members) == 1 and len(waiting) > 1 and room > 1:
            other = next(entry for entry in waiting if entry is not shortest)
            bystander = shrunk_row(self._rule, other.sample, by_input(self._rule, other.inputs, lengths))
        proof.trials_under_way += 1
        return Trial(proof, replica, lengths, members, bystander, kind.is_trimmed)

    async def run_trial(self, trial: Trial, deliver: Callable[[list[Entry], None, Witness], Awaitable[object]]) -> None:
        """The members' clients get their answers alone, and do not wait for the batch."""
        answered: list[tuple[Entry, Sample, Answer]] = []

        def keep(entry: Entry, answer: Answer) -> None:
            if answer.about.url == trial.replica.upstream.url:
                answered.append((entry, entry.sample, answer._replace(outputs=dict(answer.outputs))))
                ticket.charge(_bytes_of(entry, answer))  # They now outlive the client's ticket.

        with Ticket(self._service) as ticket:
            ticket.claim.may_overdraw = True
            try:
                for entry in trial.members:
                    entry.untrim()
                    await deliver([entry], None, keep)
                if answered:
                    await self._compare_in_batch(ticket, trial, answered)
            except Exception as caught:
                self._log_no_answer(caught, ticket)
            finally:
                trial.proof.trials_under_way -= 1
                for entry in trial.members:
                    entry.settle(Overloaded("the server is stopping"))

    async def _compare_in_batch(
        self, ticket: Ticket, trial: Trial, answered: list[tuple[Entry, Sample, Answer]]
    ) -> None:
        proof, agreement, first = trial.proof, answered[0][0].agreement, answered[0][2].about
        planner = RequestPlanner(agreement, self._service.settings.max_output_bytes)
        rows, samples = zip(*[shortest_row(planner, sample) for _, sample, _ in answered], strict=True)
        company = [trial.bystander] if trial.bystander else []
        in_company = len(samples) + len(company) > 1 or answered[0][0].rows > 1
        if not (in_company or trial.is_trimmed):
            return
        least = by_input(self._rule, samples[0].inputs, trial.lengths)
        padded = self._padded(samples[0].inputs, trial.lengths)
        span = span_of(entry.span for entry, _, _ in answered)
        span = Span(span.shortest, (*padded, *span.longest[len(padded) :]))
        proof.version = proof.version or first.version
        trials = Trials(ticket, trial.replica, agreement)
        # If the upstream refuses a bystander on its own, this raises, and the trial shows nothing.
        of_company = [await trials.alone(sample) for sample in company]
        lopsided = []
        if not proof.has_tried(span):
            trimmed = [each._replace(inputs=trials.parts_of(each)[0].sample.inputs) for each in samples]
            lopsided = lopsided_rows(self._rule, samples, trimmed, least)
        try:
            of_lopsided = await trials.alone_and_padded(lopsided, [least, None] if trial.is_trimmed else [least])
            outcomes = await trials.together([*samples, *company], least)
            # Padding gives back what `trim` took, so a model that ignores its mask may only show that with none.
            bare = await trials.together(samples[:1]) if trial.is_trimmed and padded != span.shortest else []
        except (ShapeError, RefusalError, TooLarge, UpstreamTimeout) as error:
            return self._fail(proof, span, error)
        versions = {each.version for each in outcomes + bare} | {answer.about.version for _, _, answer in answered}
        if versions != {proof.version}:
            return self.forget(trial.replica)
        of_members = [
            row_of_answer(self._rule, answer, row, outcome)
            for row, (_, _, answer), outcome in zip(rows, answered, outcomes, strict=False)
        ]
        pairs = [*zip([*of_members, *of_company], outcomes, strict=True), *zip(of_members, bare, strict=False)]
        for alone, outcome in pairs + of_lopsided:
            if not self._judge(proof, span, await outcome.compare_with(alone, ticket, self._rule)):
                return
        for _, _, answer in answered:
            proof.scales.update(scales_of(self._rule, answer.about.formulas))
        if not self._judge(proof, span, self._disproportions(proof, outcomes[0])):
            return
        self._metrics.count("audits", "passed")
        proof.parameters = first.all_parameters
        proof.note_pass(span, in_company)

    def _disproportions(self, proof: Proof, padded: Outcome) -> dict[str, Difference]:
        """The outputs for which this batch's scale would have cut an earlier answer to another length."""
        found = {}
        for scale in scales_of(self._rule, padded.formulas):
            if miscut := proof.miscut_by(scale):
                lengths = f"{miscut.output_length} for {miscut.input_length}, and {scale.output_length} for"
                mismatch = f"its lengths are not in proportion: {lengths} {scale.input_length}"
                found[scale.output] = Difference(math.inf, math.inf, mismatch)
        return found

    def _padded(self, names: Collection[str], lengths: Lengths) -> Lengths:
        """What `fit` makes of these lengths, in a request with these inputs."""
        own = by_input(self._rule, names, lengths)
        return tuple(n for name, each in own.items() for n in self._rule.ragged[name].padded_lengths(each))

    def consider_audit(self, entry: Entry, span: Span, batch: Batch, answer: Answer) -> None:
        """Now and then, sends a batch's shortest request once more, alone. `answer` is that one's."""
        replica, budget = self._answering(answer.about), self._service.budget
        is_padded = entry.length * batch.rows < batch.elements or entry.untrimmed is not None
        if not (self._table.every and isinstance(entry.kind, Kind)):
            return
        proof = self._proof(replica, entry.kind)
        if not (is_padded or self._table.needs_proof) or not proof.is_audit_due():
            return
        ticket, held = Ticket(self._service), _bytes_of(entry.untrimmed or entry, answer)
        is_busy = len(self._audits) >= _MOST_AUDITS or budget.held > budget.limit // 2
        if is_busy or not ticket.try_reserve_just(_COPIES * held):
            return  # A later batch is audited instead.
        ticket.held = held
        proof.note_audit_begun()
        copy = answer._replace(outputs={name: view.copy() for name, view in answer.outputs.items()})
        trials, piece = Trials(ticket, replica, entry.agreement), Piece(slice(None), entry.borders, copy)
        task = asyncio.create_task(self._audit(ticket, trials, proof, span, (entry.untrimmed or entry).sample, piece))
        self._audits.add(task)
        task.add_done_callback(self._audits.discard)
        task.add_done_callback(lambda _: ticket.release())

    async def _audit(
        self, ticket: Ticket, trials: Trials, proof: Proof, span: Span, sample: Sample, piece: Piece
    ) -> None:
        try:
            alone, padded = await trials.alone(sample), await outcome_of(ticket, self._rule, sample.inputs, [piece])
            padded = padded._replace(outputs={n: x for n, x in padded.outputs.items() if n in alone.outputs})
            padded = padded._replace(is_kept={n: x for n, x in padded.is_kept.items() if n in alone.outputs})
            differences = await padded.compare_with(alone, ticket, self._rule)
        except ShapeError as error:
            return self._fail(proof, span, error)
        except Exception as caught:
            return self._log_no_answer(caught, ticket)
        # An audit that ends after another has failed says nothing new, and one of another version nothing at all.
        is_current = alone.version == padded.version and (proof.has_tried(span) or not self._table.needs_proof)
        if is_current and self._judge(proof, span, differences):
            self._metrics.count("audits", "passed")
            proof.note_audit_passed()

    async def close(self) -> None:
        for task in self._audits:
            task.cancel()
        await asyncio.gather(*self._audits, return_exceptions=True)

    def _judge(self, proof: Proof, span: Span, differences: dict[str, Difference]) -> bool:
        """Whether they are all within the tolerance. If not, the proof hears of it."""
        if failure := failing(differences, self._table.tolerance):
            self._fail(proof, span, failure)
        return failure is None

    def _fail(self, proof: Proof, span: Span, cause: PadError | tuple[str, Difference]) -> None:
        if isinstance(cause, PadError):
            forget_frames(cause)
            harm = Harm.ROWS if isinstance(cause, RowsError) else Harm.SHAPE if isinstance(cause, ShapeError) else None
        else:
            harm = Harm.SHAPE if cause[1].mismatch else None
        had_drifted = proof.has_drifted
        proof.note_failure(span, harm or Harm.VALUES)
        self._metrics.count("audits", "failed")
        self.findings.note_failure(proof, span.longest[: len(span.shortest)], cause, had_drifted)

    def _log_no_answer(self, caught: Exception, ticket: Ticket) -> None:
        """Nothing is known either way."""
        fields = {"model": self.findings.model, "code": describe_fault(caught, ticket.request_id).code}
        log.debug("a trial or an audit got no answer", extra={"fields": fields})

    def _answering(self, about: About) -> Replica:
        return next(replica for replica in self._replicas if replica.upstream.url == about.url)

    def _proofs_on(self, replica: Replica) -> OrderedDict[Hashable, Proof]:
        """A replica that has been away may have come back with another model."""
        if self._absences.get(replica) != replica.absences:
            self.forget(replica)
        return self._proofs[replica]

    def _proof(self, replica: Replica, kind: Hashable) -> Proof:
        proofs = self._proofs_on(replica)
        if kind not in proofs:
            proofs[kind] = Proof(self._table.every, is_waived=not self._table.needs_proof)
            if len(proofs) > _MOST_PROOFS:
                proofs.popitem(last=False)
        proofs.move_to_end(kind)
        return proofs[kind]


def _bytes_of(request: Request, answer: Answer) -> int:
    return sum(map(held_bytes, [*request.inputs.values(), *answer.outputs.values()]))
