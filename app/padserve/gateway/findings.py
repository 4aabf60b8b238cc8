"""Why a gateway model's requests are not being batched, and what would mend it: for the log and for /v1/models."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from padserve.errors import PadError
from padserve.formats.open_inference import InferCall
from padserve.gateway.difference import Difference
from padserve.gateway.proof import TRIALS_OF_A_PROOF, Lengths, Proof
from padserve.gateway.rule import RuleFile
from padserve.gateway.upstreams.base import RefusalError

log = logging.getLogger("padserve")
_VALUES_OF_A_DIVIDER = 16
"""A header or parameter is named once it has had this many values, with no batch of several requests between."""
_MOST_NAMES = 64


class Findings:
    def __init__(self, file: RuleFile) -> None:
        self.model, self._file, self._table = file.name, file.file, file.rule.audit
        self._causes: WeakKeyDictionary[Proof, str] = WeakKeyDictionary()
        """Of each proof's last failure."""
        self._last_traits: dict[tuple[str, str], str] = {}
        self._values: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        self._dividers: dict[tuple[str, str], str] = {}
        """What has been said of each header or parameter that kept requests apart."""

    def note_failure(
        self, proof: Proof, lengths: Lengths, cause: PadError | tuple[str, Difference], had_drifted: bool
    ) -> None:
        """For a trial or an audit, once the proof has heard of it."""
        if had_drifted:
            return
        fields: dict[str, Any] = {"model": self.model}
        if not isinstance(cause, PadError):
            fields |= {"output": cause[0], "difference": f"{cause[1].relative:.3g}"}
        found = self._explain(cause)
        if proof.has_drifted:
            then = "its requests go alone" if self._table.needs_proof else "its clients may be getting wrong answers"
            self._causes[proof] = f"drift: padding changes the answers under {self._file}; {found}; {then}"
        else:
            at = f" at a length of {'x'.join(map(str, lengths))}" if lengths else ""
            self._causes[proof] = f"a batch{at} does not keep the answers under {self._file}; {found}"
        log.log(logging.ERROR if proof.has_drifted else logging.WARNING, self._causes[proof], extra={"fields": fields})

    def note_shared_batch(self) -> None:
        if self._values:
            self._values.clear()

    def note_lone_request(self, call: InferCall) -> None:
        """Looks for a header or a parameter whose value is new in request after request."""
        if not (call.headers or call.parameters):
            return
        traits = {("header", name): value for name, value in call.headers.items()}
        traits |= {("parameter", name): repr(value) for name, value in call.parameters.items()}
        for trait, value in traits.items():
            if self._last_traits.get(trait, value) != value and len(self._values) < _MOST_NAMES:
                if len(self._values[trait]) < _VALUES_OF_A_DIVIDER:
                    self._values[trait].add(hash(value))
                elif trait not in self._dividers and len(self._dividers) < _MOST_NAMES:
                    self._name_divider(*trait)
        self._last_traits = traits if len(traits) <= _MOST_NAMES else {}

    def proven_length(self, proofs: Sequence[Proof]) -> int:
        """The longest on any ragged axis. It is 1 for a model that has none."""
        proven = [proof.proven_lengths for proof in proofs]
        return max((max(lengths, default=1) for lengths in proven if lengths is not None), default=0)

    def status(self, proofs: Sequence[Proof]) -> tuple[str, str | None]:
        """A word for the state of the batching, and why requests go alone, if any do."""
        drifts = [self._causes.get(proof) for proof in proofs if proof.has_drifted]
        dividers = [text for trait, text in self._dividers.items() if self._values.get(trait)]
        limits = [self._causes.get(proof) for proof in proofs if proof.too_long or not proof.is_complete]
        why = next(filter(None, [*drifts, *dividers, *(limits if self._table.needs_proof else ())]), None)
        if not self._table.needs_proof:
            return "unchecked", why
        if any(proof.proven_lengths is not None for proof in proofs):
            return "proven", why
        waits = f"requests go alone until {TRIALS_OF_A_PROOF} trials have passed, which run when requests wait together"
        return "drift" if drifts else "proving", why or waits

    def _explain(self, cause: PadError | tuple[str, Difference]) -> str:
        if isinstance(cause, RefusalError):  # Its words may quote a client's data.
            return "the upstream refuses the batch, though it takes each request alone; check fit and [batch]"
        if isinstance(cause, PadError):
            return cause.message
        name, difference = cause
        if name.startswith("parameters."):
            key = name.removeprefix("parameters.")[:80]
            return f"the reply's parameter {key!r} differs; if no client needs it, add it to batch.ignore_parameters"
        advice = "padserve probe finds the right file, if there is one"
        if difference.mismatch or math.isinf(difference.relative):
            return f"{name}: {difference.mismatch or 'differs'}; {advice}"
        found, allowed = difference.relative, difference.allowed(self._table.tolerance)
        return (
            f"{name}: differs by {found:.3g}, past {allowed:g}; {advice}, "
            f"and if this is only rounding, audit.tolerance = {1.5 * found:.2g} would pass"
        )

    def _name_divider(self, sort: str, name: str) -> None:
        advice = "add it to batch.ignore_headers" if sort == "header" else "have clients leave it out"
        text = f"requests differ in the {sort} {name[:80]!r}, so they share no batch; if the model ignores it, {advice}"
        self._dividers[sort, name] = text
        log.warning(text, extra={"fields": {"model": self.model}})
