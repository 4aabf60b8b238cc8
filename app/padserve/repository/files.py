"""Reads one file of named models: a TOML file, or the pad operators of a model file."""

import logging
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from padserve.core.descriptor import TensorSpec
from padserve.core.dtypes import find_dtype
from padserve.core.hints import unknown_key
from padserve.core.layer import Layer
from padserve.core.outline import outline, outline_letterbox
from padserve.core.schema import Schema
from padserve.errors import InvalidRequest, MalformedBody, TooLarge
from padserve.formats.schemas.requests import MAX_LAYERS
from padserve.gateway.rule import Rule, RuleFile
from padserve.models.inspection import inspect_model
from padserve.models.kinds import LayersModel, LetterboxModel, LetterboxTable, NamedModel

_log = logging.getLogger("padserve")


class _Definition(Schema):
    input: TensorSpec | None = None
    layers: list[Layer] | None = None
    letterbox: LetterboxTable | None = None


_TABLES = [*_Definition.model_fields, *Rule.model_fields]
"""Those of every kind of file, since a misspelt one leaves the kind in doubt."""


def load_file(path: Path) -> list[NamedModel]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"the file cannot be read: {error.strerror}") from None
    return (
        [parse_toml(path.stem, data, path.name, path.parent)]
        if path.suffix.lower() == ".toml"
        else list(_from_operators(path, data))
    )


def parse_toml(name: str, data: bytes, file: str = "", folder: Path = Path()) -> NamedModel:
    try:
        fields = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise MalformedBody(f"the file must be saved as UTF-8, as all TOML is: {error}") from None
    except (ValueError, RecursionError) as error:
        raise MalformedBody(f"the file is not valid TOML: {error}") from None
    if isinstance(fields.get("layers"), dict):
        raise InvalidRequest("write [[layers]] above each layer, with double brackets")
    if fields.keys() & Rule.model_fields and not fields.keys() & {"layers", "letterbox"}:
        upstream = fields.get("upstream")
        if isinstance(upstream, dict) and isinstance(upstream.get("ca_file"), str):
            upstream["ca_file"] = str(folder / upstream["ca_file"])
        rule = Rule.parse(fields)
        _log_mistakes(file, rule.letterboxes.values())
        return RuleFile(name, TensorSpec(), file, rule)
    if "upstream" in fields:
        raise InvalidRequest("a model with [upstream] has [inputs.NAME] tables, in place of [[layers]] or [letterbox]")
    if unknown := [key for key in fields if key not in _TABLES]:
        raise unknown_key(unknown[0], _TABLES)
    model = _build(name, fields)
    _log_mistakes(file, [model.letterbox] if isinstance(model, LetterboxModel) else [])
    return model


def _log_mistakes(file: str, letterboxes: Iterable[LetterboxTable]) -> None:
    for letterbox in letterboxes:
        try:
            letterbox.check_scale()
        except InvalidRequest as error:
            _log.warning("%s: its calls will be refused: %s", file, error.message)


def _build(name: str, fields: dict[str, Any]) -> NamedModel:
    definition = _Definition.parse(fields)
    spec, layers = definition.input or TensorSpec(), tuple(definition.layers or ())
    if definition.letterbox:
        if definition.layers is not None:
            raise InvalidRequest("a model has [letterbox] or [[layers]], not both")
        return LetterboxModel(name, spec, definition.letterbox, outline_letterbox(spec, definition.letterbox))
    if not layers:
        raise InvalidRequest("a model needs at least one [[layers]] table, or [letterbox], or [upstream]")
    if len(layers) > MAX_LAYERS:
        raise TooLarge(f"the model has {len(layers)} layers, and the limit is {MAX_LAYERS}")
    shapes = outline(spec, layers)
    if spec.dtype:
        spec = spec.model_copy(update={"dtype": find_dtype(spec.dtype).name})
    return LayersModel(name, spec, layers, shapes)


def _from_operators(path: Path, data: bytes) -> Iterator[NamedModel]:
    operators = inspect_model(data)["operators"]
    if not operators:
        _log.warning("%s has no pad operator, so it gives no model", path)
    for index, operator in enumerate(operators):
        name, shape = f"{path.stem}.{index}", operator["input"]["shape"]
        spec = operator["input"] | {"shape": None if shape is None else [-1] * len(shape)}
        try:
            if missing := operator["runtime_inputs"]:
                raise InvalidRequest(f"it gets {' and '.join(missing)} only at run time")
            yield _build(name, {"input": spec, "layers": [operator["layer"]]})
        except (InvalidRequest, TooLarge) as error:  # The file is sound; this one operator cannot be served.
            _log.warning("%s: %s (%s %r) is left out: %s", path, name, operator["op"], operator["name"], error.message)
