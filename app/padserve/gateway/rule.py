"""The rule of a gateway model: how its requests are padded into a batch, and cut apart again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from pydantic import Field, model_validator

from padserve.core.plan import OPEN
from padserve.core.schema import Schema
from padserve.errors import InvalidRequest
from padserve.formats.open_inference import Signature
from padserve.gateway.tables import MADE_KEYS, AuditTable, BatchTable, Formula, InputTable, OutputTable, UpstreamTable
from padserve.models.kinds import LetterboxTable, NamedModel

PLACEMENT_SUFFIX, MASK_SUFFIX = "_placement", "_mask"


class Cut(NamedTuple):
    """How an output with `unpad` is cut."""

    source: str
    """The input that it follows."""
    axes: list[int]
    formulas: list[Formula]
    """One for each of `axes`, or none where it is cut in proportion."""


class Rule(Schema):
    upstream: UpstreamTable = UpstreamTable.model_construct()
    batch: BatchTable = BatchTable.model_construct()
    audit: AuditTable = AuditTable.model_construct()
    inputs: dict[str, InputTable] = Field(default_factory=dict)
    outputs: dict[str, OutputTable] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _resolve_names(self) -> Self:
        for name in self.inputs:
            self.leader_of(name)
        self._check_made_inputs()
        for name, table in self.outputs.items():
            if table.unpad:
                self._cut_of(name, table.unpad)
        if self.batch.max_elements and not self.ragged:
            raise InvalidRequest("batch.max_elements needs a ragged input to count", "batch.max_elements")
        return self

    def _check_made_inputs(self) -> None:
        """Inputs may share a made one of the same kind. A mask is not shared once it trims."""
        kinds: dict[str, str] = {}
        for name, table in self.inputs.items():
            for kind in MADE_KEYS:
                made, key = getattr(table, kind), f"inputs.{name}.{kind}"
                if made and (made in self.inputs or kinds.setdefault(made, kind) != kind):
                    raise InvalidRequest(f"{key} makes {made!r}, which the file already uses for another input", key)
            sharing = [other for other, its in self.inputs.items() if other != name and its.mask == table.mask]
            if table.trim and sharing:
                key = f"inputs.{sharing[0]}"
                raise InvalidRequest(f'{key} shares the mask of {name}, which is trimmed; write like = "{name}"', key)

    def leader_of(self, name: str) -> str:
        """The input whose `axes` and `fit` it has: itself, unless it has `like`."""
        leader, key = name, f"inputs.{name}.like"
        for _ in self.inputs:
            if (like := self.inputs[leader].like) is None:
                return leader
            if like not in self.inputs or self.inputs[like].letterbox:
                ragged = ", ".join(other for other, table in self.inputs.items() if table.axes) or "none"
                raise InvalidRequest(f"{key} leads to {like!r}, but the file's ragged inputs are: {ragged}", key)
            leader = like
        raise InvalidRequest(f"{key} leads in a circle; one input needs axes", key)

    def _cut_of(self, name: str, unpad: str) -> Cut:
        table, key = self.outputs[name], f"outputs.{name}"
        if unpad not in self.inputs:
            listed = ", ".join(self.inputs) or "none"
            raise InvalidRequest(f"{key}.unpad is {unpad!r}, but the file's inputs are: {listed}", f"{key}.unpad")
        source = self.leader_of(unpad)
        ragged = self.inputs[source].changed_axes
        if table.axes and len(table.axes) != len(ragged):
            raise InvalidRequest(
                f"{key}.axes is {table.axes}, and the ragged axes of {unpad} are {ragged}", f"{key}.axes"
            )
        try:
            return Cut(source, table.axes or ragged, table.formulas(len(ragged)))
        except InvalidRequest as error:
            raise InvalidRequest(f"{key}.{error.message}", f"{key}.{error.field}") from None

    @cached_property
    def ragged(self) -> dict[str, InputTable]:
        """The inputs that are padded. One with `like` has its leader's `axes` and `fit` here."""
        tables = {}
        for name, table in self.inputs.items():
            if table.like:
                leader = self.inputs[self.leader_of(name)]
                tables[name] = table.model_copy(update={"axes": leader.axes, "fit": leader.fit})
            elif not table.letterbox:
                tables[name] = table
        return tables

    @cached_property
    def letterboxes(self) -> dict[str, LetterboxTable]:
        return {name: table.letterbox for name, table in self.inputs.items() if table.letterbox}

    @cached_property
    def trimmed(self) -> dict[str, InputTable]:
        return {name: table for name, table in self.inputs.items() if table.trim}

    @cached_property
    def cuts(self) -> dict[str, Cut]:
        return {name: self._cut_of(name, table.unpad) for name, table in self.outputs.items() if table.unpad}

    @cached_property
    def made_inputs(self) -> dict[str, str]:
        """Each one's name, and the key that asks for it."""
        return {
            made: f"inputs.{name}.{key}"
            for name, table in reversed(self.inputs.items())
            for key in MADE_KEYS
            if (made := getattr(table, key))
        }

    @cached_property
    def content_markers(self) -> list[str]:
        """The masks and lengths, by which a client may say what is content."""
        return [name for table in self.inputs.values() for name in (table.mask, table.lengths) if name]

    @cached_property
    def added_outputs(self) -> dict[str, Signature]:
        """What a reply gains for each letterbox."""
        added = []
        for name, letterbox in self.letterboxes.items():
            added.append(Signature(name + PLACEMENT_SUFFIX, "FP64", [OPEN, 4]))
            if letterbox.return_mask:
                added.append(Signature(name + MASK_SUFFIX, "BOOL", [OPEN, *(letterbox.size or ())]))
        return {each.name: each for each in added}

    def upstream_outputs(self, wanted: Collection[str]) -> list[str]:
        """What to ask the upstream for, to give a client these."""
        lengths = [length for name in wanted if name in self.outputs and (length := self.outputs[name].length)]
        return [name for name in (*wanted, *lengths) if name not in self.added_outputs]

    def cut_axes(self, output: str) -> list[int]:
        """Empty for an output that is only split by rows."""
        if output in self.cuts:
            return self.cuts[output].axes
        return (self.outputs[output].axes or []) if output in self.outputs else []

    def changes(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        """Whether a request alone, whose inputs have these shapes, goes upstream otherwise than it came."""
        if self.letterboxes or not self.made_inputs.keys() <= shapes.keys():
            return True
        for name, table in self.ragged.items():
            shape = shapes.get(name, ())
            lengths = [shape[axis] for axis in table.changed_axes if -len(shape) <= axis < len(shape)]
            if len(lengths) == len(table.changed_axes) and table.padded_lengths(lengths) != lengths:
                return True
        return False

    def without_padding(self) -> "Rule":
        """The rule under which a request goes upstream as it is, with the made inputs for its own length."""
        inputs = {}
        for name, table in self.inputs.items():
            fields = {key: getattr(table, key) for key in table.model_fields_set - {"fit"}}
            inputs[name] = InputTable.model_construct(**fields)
        outputs = {
            name: table for name, table in self.outputs.items() if table.length or table.unpad in self.letterboxes
        }
        return Rule.model_construct(upstream=self.upstream, batch=self.batch, inputs=inputs, outputs=outputs)


@dataclass(frozen=True)
class RuleFile(NamedModel):
    does = "stands in front of a model server: call infer, which is POST /v1/infer/NAME"

    file: str
    rule: Rule

    @property
    def upstream_model(self) -> str:
        return self.rule.upstream.model or self.name

    def to_json(self) -> dict[str, Any]:
        """Without the upstream's address and key, which are not the clients' concern."""
        upstream, batch = self.rule.upstream, self.rule.batch.model_dump(exclude_none=True)
        about = {"model": self.upstream_model, "timeout": upstream.timeout, "concurrency": upstream.concurrency}
        tables = self.rule.model_dump(include={"inputs", "outputs"}, exclude_unset=True, exclude_none=True)
        return super().to_json() | tables | {"upstream": about, "batch": batch, "audit": self.rule.audit.model_dump()}
