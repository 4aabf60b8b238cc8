"""`padserve.preprocessor`: finds a Hugging Face model's config, and which processor it is for."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from padserve.core.descriptor import TensorSpec
from padserve.core.letterbox import Letterbox
from padserve.core.outline import outline_letterbox
from padserve.errors import InvalidRequest, MalformedBody, PadError, TooLarge
from padserve.models.limits import MAX_CONFIG_BYTES
from padserve.models.operators import blaming
from padserve.models.processors import DEFAULTS, MODEL_TYPES, Fields, fields_of_processor, fields_of_timm

_CLASS_KEYS = ("image_processor_type", "feature_extractor_type")
_CLASS_NAME = re.compile(r"(\w+?)(?:FeatureExtractor|ImageProcessor(?:Fast|Pil)?)")
_PROCESSOR_KEYS = {*_CLASS_KEYS, "do_resize", "do_normalize", "do_rescale", "image_mean", "resample", "size"}
"""A processor's config has one of these, which tells it from other JSON."""
_JSON_START = re.compile(rb"\xff\xfe|\xfe\xff|(\xef\xbb\xbf)?\s*[{\[]")


def preprocessor(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of `letterbox` that make a picture as a Hugging Face model's own processor does.

    `path` is the model's folder, or its `preprocessor_config.json`. A processor or a key that the fields cannot match
    is refused by name. For example: `x, placed = letterbox(photo, **preprocessor("resnet-50/"))`.
    """
    given = Path(path).expanduser()
    file = _config_in(given) if given.is_dir() else given
    config = _read_file(file)
    beside = file.with_name("config.json")
    needs_model = not any(config.get(key) for key in _CLASS_KEYS) and "pretrained_cfg" not in config
    model = _read_file(beside) if needs_model and beside.exists() else {}
    try:
        return _fields_of(config, model)
    except PadError as error:
        raise type(error)(f"{file}: {error.message}", error.field) from None


def is_json(data: bytes | memoryview) -> bool:
    return bool(_JSON_START.match(bytes(data[:1024])))


def fields_of_config(data: bytes | memoryview) -> Fields:
    """For a config that comes with no folder, and so must name its class or its `model_type` itself."""
    config = _parse(data)
    return _fields_of(config, config)


def _config_in(folder: Path) -> Path:
    """The file that transformers would read. Since version 5, the config may lie within `processor_config.json`."""
    whole = folder / "processor_config.json"
    if whole.exists() and "image_processor" in _read_file(whole):
        return whole
    for name in ("preprocessor_config.json", "config.json"):
        if (folder / name).exists():
            return folder / name
    raise InvalidRequest(f"{folder} holds neither a preprocessor_config.json nor timm's config.json", "path")


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, blaming(str(path)):
            return _parse(file.read(MAX_CONFIG_BYTES + 1))
    except OSError as error:
        advice = "give a model's folder on this machine, or its preprocessor_config.json"
        raise InvalidRequest(f"{path} cannot be read: {error.strerror}; {advice}", "path") from None


def _parse(data: bytes | memoryview) -> dict[str, Any]:
    if len(data) > MAX_CONFIG_BYTES:
        raise TooLarge(f"the file is past the limit of {MAX_CONFIG_BYTES >> 20} MiB for a config")
    try:
        config = json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        raise MalformedBody(f"the file is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise MalformedBody("the file is JSON, but no map of keys to values, as a preprocessor_config.json is")
    return config


def _fields_of(config: Mapping[str, Any], model: Mapping[str, Any]) -> Fields:
    if isinstance(config.get("image_processor"), dict):
        config = config["image_processor"]
    if isinstance(config.get("pretrained_cfg"), dict):
        fields = fields_of_timm(config["pretrained_cfg"])
    elif config.keys() & _PROCESSOR_KEYS:
        fields = fields_of_processor(_processor_of(config, model), config)
    else:
        raise MalformedBody("the file is JSON, but neither a preprocessor_config.json nor timm's config.json")
    letterbox = Letterbox.parse(fields)
    letterbox.check_scale()
    outline_letterbox(TensorSpec(), letterbox)
    return fields


def _processor_of(config: Mapping[str, Any], model: Mapping[str, Any]) -> str:
    known = f"padserve knows the processors of {', '.join(DEFAULTS)} and timm"
    if re.search("ImageProcessor|FeatureExtractor", str(config.get("auto_map"))):
        raise InvalidRequest(f"auto_map names a processor in the model's own code; {known}", "auto_map")
    for key, named in [(key, source.get(key)) for source in (config, model) for key in _CLASS_KEYS]:
        if named:
            match = _CLASS_NAME.fullmatch(str(named)[:80])
            if match is None or match[1] not in DEFAULTS:
                raise InvalidRequest(f"{key} is {str(named)[:80]!r}, but {known}", key)
            return match[1]
    if (model_type := model.get("model_type")) is None:
        raise InvalidRequest(
            "the config names no class, and no config.json with a model_type comes with it; "
            'add a key such as "image_processor_type": "ViTImageProcessor"',
            "image_processor_type",
        )
    for name, model_types in MODEL_TYPES.items():
        if model_type in model_types:
            return name
    raise InvalidRequest(f"the model_type is {str(model_type)[:80]!r}, but {known}", "model_type")
