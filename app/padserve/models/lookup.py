"""A named model by its name."""

from collections.abc import Mapping

from padserve.errors import NotFound
from padserve.models.named import NamedModel


def find_model(models: Mapping[str, NamedModel], name: str) -> NamedModel:
    if name not in models:
        known = ", ".join(list(models)[:20]) or "none"
        raise NotFound(f"there is no model {name[:80]!r}; the models are: {known}", "model")
    return models[name]
