"""Reads the folder of named models: TOML files, and the pad operators of model files."""

import logging
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from padserve.core.descriptor import TensorSpec
from padserve.core.dtypes import find_dtype
from padserve.core.layer import Layer
from padserve.core.outline import outline, outline_letterbox
from padserve.core.schema import Schema
from padserve.errors import InvalidRequest, MalformedBody, TooLarge
from padserve.formats.schemas.requests import MAX_LAYERS
from padserve.gateway.rule import Rule, RuleFile
from padserve.models.inspection import inspect_model
from padserve.models.kinds import LayersModel, LetterboxModel, LetterboxTable, NamedModel
from padserve.models.operators import blaming

_RESERVED_NAME = "pad"
_log = logging.getLogger("padserve")


class _Definition(Schema):
    input: TensorSpec | None = None
    layers: list[Layer] | None = None
    letterbox: LetterboxTable | None = None


def load_models(directory: Path, has_upstream: bool = False) -> dict[str, NamedModel]:
    """Every model of the folder, by name. Hidden files, subfolders and other kinds of file are passed over."""
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise InvalidRequest(f"the models folder {directory} cannot be read: {error.strerror}") from None
    models: dict[str, NamedModel] = {}
    origins: dict[str, Path] = {}
    for path in paths:
        if path.suffix.lower() not in (".toml", ".tflite", ".onnx") or path.name.startswith(".") or path.is_dir():
            continue
        with blaming(str(path)):
            for model in _load_file(path):
                if isinstance(model, RuleFile) and not (model.rule.upstream.url or has_upstream):
                    raise InvalidRequest("upstream.url is required, unless the server has --upstream")
                if model.name == _RESERVED_NAME:
                    raise InvalidRequest(f"the name {_RESERVED_NAME!r} is taken by the built-in model; rename the file")
                if model.name in models:
                    raise InvalidRequest(f"the name {model.name!r} is taken by {origins[model.name].name}")
                models[model.name], origins[model.name] = model, path
    if not models:
        _log.warning("%s holds no model: they are NAME.toml, NAME.tflite and NAME.onnx", directory)
    return models


def _load_file(path: Path) -> list[NamedModel]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"the file cannot be read: {error.strerror}") from None
    return (
        [parse_toml(path.stem, data, path.name)]
        if path.suffix.lower() == ".toml"
        else list(_from_operators(path, data))
    )


def parse_toml(name: str, data: bytes, file: str = "") -> NamedModel:
    try:
        fields = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise MalformedBody(f"the file must be saved as UTF-8, as all TOML is: {error}") from None
    except (ValueError, RecursionError) as error:
        raise MalformedBody(f"the file is not valid TOML: {error}") from None
    if isinstance(fields.get("layers"), dict):
        raise InvalidRequest("write [[layers]] above each layer, with double brackets")
    if fields.keys() & Rule.model_fields and not fields.keys() & {"layers", "letterbox"}:
        return RuleFile(name, TensorSpec(), file, Rule.parse(fields))
    if "upstream" in fields:
        raise InvalidRequest("a model with [upstream] has [inputs.NAME] tables, in place of [[layers]] or [letterbox]")
    return _build(name, fields)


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
