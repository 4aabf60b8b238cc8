"""A rule that is being tried: the choices that make it, and the tables that say it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from padserve.gateway.tables import MADE_KEYS
from padserve.probe.outputs import Shapes, UncuttableError, output_tables
from padserve.probe.recipe import Dimension, Recipe
from padserve.probe.subject import Tables
from padserve.probe.values import Integers

Fill = Mapping[str, Any]
"""An input's `mode` or `pad_value`."""


@dataclass(frozen=True)
class Draft:
    recipe: Recipe
    shapes: Shapes
    padded: Sequence[Dimension]
    at_the_start: frozenset[Dimension] = frozenset()
    """Those whose padding goes before the content."""
    fills: Mapping[str, Fill] = field(default_factory=dict)
    trims: bool = False

    @cached_property
    def ragged(self) -> dict[str, dict[int, Dimension]]:
        """The inputs that are padded. The first with some axes leads the others, so it is one that is always sent."""
        recipe = self.recipe

        def rank(name: str) -> tuple[int, ...]:
            each = recipe.inputs[name]
            ids = each.varied.stop if isinstance(each.varied, Integers) else 0
            return name in recipe.roles, each.is_optional, recipe.is_binary(name), -len(each.shape), -ids

        found = {name: recipe.ragged_axes(name, self.padded) for name in sorted(recipe.inputs, key=rank)}
        return {name: axes for name, axes in found.items() if axes}

    @cached_property
    def made(self) -> dict[str, dict[str, str]]:
        """For each input that has any, the made ones by their keys."""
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
        """Dimensions that meet in an input are padded on the same side."""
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
        return {"pad_value": role.marks[1]} if role and role.marks[1] else dict(self.fills.get(name, {}))

    def _fit(self, dimensions: list[Dimension], trims: bool) -> dict[str, Any]:
        """Only `trim` can make a row shorter than the model takes."""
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
    taken = dimension.taken
    if not isinstance(taken, range):
        return {"buckets": list(taken)}
    demands = {
        "min_shape": taken[0] if trims and taken[0] > taken.step else None,
        "multiple": taken.step if taken.step > 1 else None,
        "remainder": taken[0] % taken.step,
        "max_shape": taken[-1] if dimension.is_limited else None,
    }
    return {key: value for key, value in demands.items() if value}
