"""A rule that is being tried: the choices that make it, the tables that say it, and those as a commented file."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from padserve.gateway.tables import MADE_KEYS
from padserve.probe.outputs import Shapes, UncuttableError, output_tables
from padserve.probe.recipe import Dimension, Recipe
from padserve.probe.subject import Tables

Fill = Mapping[str, Any]
"""An input's `mode` or `pad_value`."""
_COMMENT_COLUMN = 36
_COMMENTS = {
    "default_url": "counts only where there is no url and no --upstream",
    "api_key_env": "the variable that holds its key",
    "sizes": "it takes no other number of rows",
    "max_size": "it refused twice as many rows",
    "ignore_parameters": "a batch's clients do not get these",
    "like": "as long as that, and placed as it is",
    "mask": "padded if a client sends it, and made if not",
    "positions": "made if a client leaves them out",
    "lengths": "made if a client leaves them out",
    "fractions": "scaled if a client sends them, and made if not",
    "trim": "a client's own padding is cut off first",
    "pad_value": "0 would change the answer",
    "mode": "zeros would change the answer",
    "unpad": "cut back to each client's length",
    "length": "that output says how much to keep",
    "on_drift": "if padding ever changes an answer, stop batching",
    "tolerance": "as the probe was given",
}
_OF_A_FIT = {
    "align": "padded at the start",
    "min_shape": "no shorter length is taken",
    "multiple": "only these lengths are taken",
    "buckets": "no other length that was tried is taken",
}


@dataclass(frozen=True)
class Draft:
    recipe: Recipe
    shapes: Shapes
    padded: Sequence[Dimension]
    at_the_start: frozenset[Dimension] = frozenset()
    """The dimensions whose padding goes before the content."""
    fills: Mapping[str, Fill] = field(default_factory=dict)
    trims: bool = False

    @cached_property
    def ragged(self) -> dict[str, dict[int, Dimension]]:
        """The padded axes of each input. Inputs that are always sent come first, since later ones are `like` them."""
        recipe = self.recipe

        def rank(name: str) -> tuple[int, ...]:
            each = recipe.inputs[name]
            is_secondary = each.is_binary or each.hint == "positions"
            return name in recipe.roles, each.is_optional, is_secondary, -len(each.shape), -each.largest

        found = {name: recipe.ragged_axes(name, self.padded) for name in sorted(recipe.inputs, key=rank)}
        return {name: axes for name, axes in found.items() if axes}

    @cached_property
    def made(self) -> dict[str, dict[str, str]]:
        """For each input, the inputs that the gateway makes from it, by their keys in the file, such as `mask`."""
        made: dict[str, dict[str, str]] = {}
        for name, role in self.recipe.roles.items():
            owners = [other for other, axes in self.ragged.items() if tuple(axes.values()) == role.dimensions]
            if role.can_be_made and owners and owners[0] not in self.recipe.roles:
                made.setdefault(owners[0], {}).setdefault(role.kind, name)
        return made

    @cached_property
    def made_names(self) -> set[str]:
        return {name for by_key in self.made.values() for name in by_key.values()}

    @cached_property
    def trimmable(self) -> list[str]:
        return [name for name, by_key in self.made.items() if "mask" in by_key and len(self.ragged[name]) == 1]

    @cached_property
    def groups(self) -> list[list[Dimension]]:
        """The dimensions, grouped where they share an input. A group is padded on one side."""
        groups: list[list[Dimension]] = []
        for axes in self.ragged.values():
            met = [each for group in groups if set(group) & set(axes.values()) for each in group]
            groups = [group for group in groups if not set(group) & set(met)]
            groups.append(list(dict.fromkeys([*met, *axes.values()])))
        return groups

    @cached_property
    def inputs(self) -> Tables:
        tables: Tables = {}
        for name, axes in self.ragged.items():
            if name not in self.made_names:
                leader = next((other for other in tables if self.ragged[other] == axes), None)
                tables[name] = ({"like": leader} if leader else self._leading_table(name)) | self._fill(name)
        return tables

    @cached_property
    def outputs(self) -> Tables:
        return output_tables(self.shapes, self._listed)

    def why_uncuttable(self) -> str | None:
        try:
            output_tables(self.shapes, self._listed)
        except UncuttableError as error:
            return str(error)
        return None

    @property
    def _listed(self) -> dict[str, dict[int, Dimension]]:
        return {name: self.ragged[name] for name in self.inputs}

    def _leading_table(self, name: str) -> dict[str, Any]:
        made, trims = self.made.get(name, {}), self.trims and name in self.trimmable
        table: dict[str, Any] = {"axes": list(self.ragged[name])}
        if fit := self._fit(list(self.ragged[name].values()), trims):
            table["fit"] = fit
        return table | {key: made[key] for key in MADE_KEYS if key in made} | ({"trim": True} if trims else {})

    def _fill(self, name: str) -> dict[str, Any]:
        role = self.recipe.roles.get(name)
        return {"pad_value": int(role.marks[1])} if role and role.marks[1] else dict(self.fills.get(name, {}))

    def _fit(self, dimensions: list[Dimension], trims: bool) -> dict[str, Any]:
        fit: dict[str, Any] = {"align": "end"} if dimensions[0] in self.at_the_start else {}
        demands = [_demands(each, trims) for each in dimensions]
        for key in dict.fromkeys(key for each in demands for key in each):
            values = [each.get(key, -1) for each in demands]
            if all(value == values[0] for value in values):
                fit[key] = values[0]
            elif key != "buckets":
                fit[key] = values
        return fit


def _demands(dimension: Dimension, trims: bool) -> dict[str, Any]:
    """The keys of a `fit` that give only lengths that the model takes. Only `trim` can make a row too short."""
    taken = dimension.taken
    if not isinstance(taken, range):
        return {"buckets": list(taken)}
    demands = {
        "min_shape": taken[0] if trims and taken[0] > taken.step else None,
        "multiple": taken.step if taken.step > 1 else None,
        "remainder": taken[0] % taken.step,
    }
    return {key: value for key, value in demands.items() if value}


def write_file(draft: Draft, first_tables: Tables, audit: Mapping[str, Any], measured: Sequence[str]) -> str:
    """`measured` are the sentences of the report, which go at the top."""
    lines = ["# Written by padserve probe. Probe again when the model changes.", *(f"# {each}" for each in measured)]
    if not draft.inputs:
        lines.append("# No input is ragged, so requests of one shape are joined as they are.")
    for title, table in first_tables.items():
        lines += _table(title, table) if table else []
    for name, table in draft.inputs.items():
        lines += _table(f"inputs.{_key(name)}", table, axes="ragged; axis 0 is the rows of a batch")
        if draft.recipe.inputs[name].hint == "positions":
            lines.append("# Clients must send this, since nothing showed that positions start at 0. A sample can.")
    for name, table in draft.outputs.items():
        lines += _table(f"outputs.{_key(name)}", table, axes="where this output is ragged")
        if table.keys() & {"factor", "offset", "stride"}:
            lines.append("# A length of n gives (n * factor + offset) // stride.")
    return "\n".join([*lines, *_table("audit", audit), ""])


def spell(value: Any) -> str:
    """A value as TOML has it."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {spell(each)}" for key, each in value.items()) + " }"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else spell(name)


def _table(title: str, table: Mapping[str, Any], **comments: str) -> Iterator[str]:
    yield f"\n[{title}]"
    for key, value in table.items():
        line, comment = f"{key} = {spell(value)}", (_COMMENTS | comments).get(key)
        if key == "fit":
            comment = "; ".join(_OF_A_FIT[each] for each in value if each in _OF_A_FIT)
        yield f"{line:{_COMMENT_COLUMN - 2}}  # {comment}" if comment else line
