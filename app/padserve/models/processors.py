"""The image processors of transformers that padserve knows, and the letterbox fields that do what each does."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from padserve.core.letterbox import MAX_SIDE, read_real, read_side
from padserve.core.levels import are_in_levels
from padserve.core.schema import is_list, read_boolean, read_integer, read_list
from padserve.errors import InvalidRequest

Fields = dict[str, Any]
_T = TypeVar("_T")
_HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
_SHARED = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
_BY_SHORT_SIDE = {"default_to_square": False}
_CROPPED = {"do_center_crop": True, "crop_size": 224}
_AS_RGB = {"do_convert_rgb": True}
_CLIP = {"size": 224, "resample": 3, **_BY_SHORT_SIDE, **_CROPPED, **_AS_RGB, **_OPENAI}
DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {"size": 224, "resample": 2, **_HALVES},
    "DeiT": {"size": 256, "resample": 3, **_CROPPED, **_HALVES},
    "Beit": {"size": 224, "resample": 3, "crop_size": 224, **_HALVES},
    "CLIP": _CLIP,
    "Siglip": {"size": [224, 224], "resample": 3, **_BY_SHORT_SIDE, **_AS_RGB, **_HALVES},
    "Bit": _CLIP,
    "ConvNext": {"size": 384, "resample": 3, "crop_pct": 224 / 256, **_BY_SHORT_SIDE, **_HALVES},
    "Detr": {"size": 800, "max_size": 1333, "resample": 2, "do_pad": True, **_BY_SHORT_SIDE, **_IMAGENET},
    "RTDetr": {"size": [640, 640], "resample": 2, "do_normalize": False, **_BY_SHORT_SIDE, **_IMAGENET},
    "Sam": {"size": {"longest_edge": 1024}, "resample": 2, "do_pad": True, "pad_size": 1024, **_AS_RGB, **_IMAGENET},
}
"""What each class does where its config is silent, beyond `_SHARED`."""
MODEL_TYPES = {
    "ViT": ("vit", "vit_mae", "vit_msn", "swin", "swinv2"),
    "DeiT": ("deit",),
    "Beit": ("beit", "data2vec-vision"),
    "CLIP": ("clip",),
    "Siglip": ("siglip",),
    "Bit": ("bit", "dinov2", "focalnet", "hiera"),
    "ConvNext": ("convnext", "convnextv2", "resnet", "regnet", "cvt"),
    "Detr": ("detr", "table-transformer"),
    "RTDetr": ("rt_detr",),
    "Sam": ("sam",),
}
"""The models for which transformers chooses each class, where their config names none."""
_LACKED_STEPS = {"Beit": "do_pad", "ConvNext": "do_pad", "Detr": "do_center_crop", "RTDetr": "do_center_crop"}
_KNOWN_STEPS = {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_pad", "do_convert_rgb"}
_STEPS_FOR_LABELS = {"do_reduce_labels", "do_convert_annotations"}
_OTHER_RULES = {"use_square_size", "size_divisor", "ensure_multiple_of", "keep_aspect_ratio", "rescale_offset"}
_FILTERS = {1: "lanczos", 2: "linear", 3: "cubic"}
"""By Pillow's numbers."""
_TIMM_FILTERS = {"lanczos": "lanczos", "bilinear": "linear", "bicubic": "cubic"}
_CONVNEXT_STRETCHES_FROM = 384
_OUTPUT = {"layout": "chw", "dtype": "float32"}


def fields_of_processor(name: str, given: Mapping[str, Any]) -> Fields:
    """`name` is a key of `DEFAULTS`."""
    config = _SHARED | DEFAULTS[name] | dict(given)
    if name == "Detr" and "do_pad" not in given:
        config["do_pad"] = given.get("pad_and_return_pixel_mask", True)
    config.pop(_LACKED_STEPS.get(name, ""), None)
    for key, value in given.items():
        is_other_step = key.startswith("do_") and key not in _KNOWN_STEPS | _STEPS_FOR_LABELS
        if value and (is_other_step or key in _OTHER_RULES):
            raise _refusal(key, value, "no letterbox field does that")
    if (layout := config.get("data_format")) not in (None, "channels_first"):
        raise _refusal("data_format", layout, "only channels_first is known")
    resample = _read(config, "resample", read_integer)
    if resample not in _FILTERS:
        raise _refusal("resample", resample, "the letterbox has 1 (lanczos), 2 (bilinear) and 3 (bicubic)")
    sampling = {"interpolation": _FILTERS[resample], "antialias": True}
    background = {"background": 255} if _does(config, "do_convert_rgb") else {}
    return _geometry(name, config) | sampling | background | _OUTPUT | _normalization(config)


def fields_of_timm(given: Mapping[str, Any]) -> Fields:
    """As timm's transform for evaluation, at the size of training."""
    config = {"interpolation": "bicubic", "crop_pct": 0.875, "crop_mode": "center"}
    config |= {"mean": _IMAGENET["image_mean"], "std": _IMAGENET["image_std"]}
    config |= {key: value for key, value in given.items() if value is not None}
    shape = _read(config, "input_size", lambda value: read_list(value, read_side))
    if len(shape) != 3:
        raise _refusal("input_size", shape, "it must be [channels, height, width]")
    size, share = shape[1:], _read(config, "crop_pct", _read_share)
    scaled = [math.floor(side / share) for side in size]
    if config["crop_mode"] == "squash":
        rule: Fields = {"scaled": scaled}
    elif config["crop_mode"] != "center":
        raise _refusal("crop_mode", config["crop_mode"], "only center and squash are known")
    elif size[0] != size[1]:
        raise _refusal("input_size", shape, "with crop_mode center it must be square")
    else:
        rule = {"short_side": scaled[0]}
    if (interpolation := _TIMM_FILTERS.get(str(config["interpolation"]))) is None:
        raise _refusal("interpolation", config["interpolation"], f"the letterbox has {', '.join(_TIMM_FILTERS)}")
    mean, std = _read(config, "mean", _read_channels), _read(config, "std", _read_channels)
    sampling = {"align": "center_even", "interpolation": interpolation, "antialias": True}
    return {"size": size} | rule | sampling | _OUTPUT | _as_fractions(mean, std, 1, "mean")


def _geometry(name: str, config: Mapping[str, Any]) -> Fields:
    """A processor resizes, crops and pads in turn. A letterbox's canvas is the crop, or else the padded size."""
    rule, crop = _resizing(name, config) if _does(config, "do_resize") else ({"upscale": False}, None)
    least, most = _range_of_sides(rule)
    if _does(config, "do_center_crop"):
        crop_size = _read(config, "crop_size", _read_sides)
        if crop not in (None, crop_size) or crop_size[0] > least[0] or crop_size[1] > least[1]:
            raise _refusal("crop_size", crop_size, "a letterbox can crop only once, and within the resized picture")
        crop = crop_size
    canvas = crop or rule.get("scaled")
    if _does(config, "do_pad") and config.get("pad_size") is not None:
        padded = _read(config, "pad_size", _read_sides)
        if padded != canvas:
            if crop or padded[0] < most[0] or padded[1] < most[1]:
                raise _refusal("pad_size", padded, "a letterbox can pad only an uncropped picture that always fits")
            return {"size": padded, **rule, "align": "start", "real_pad_value": 0}
    if canvas:
        return {"size": canvas, **({"resize": "stretch"} if canvas == rule.get("scaled") else rule)}
    # The canvas shrinks to the picture. DETR's rounding lets a sliver be up to twice as long as its cap.
    return {"size": [min(2 * most[0], MAX_SIDE)] * 2, **rule, "multiple": 1, "align": "start", "real_pad_value": 0}


def _resizing(name: str, config: Mapping[str, Any]) -> tuple[Fields, list[int] | None]:
    """The fields that scale, and the crop that ConvNeXt makes as a part of its resizing."""
    size = config["size"]
    if not isinstance(size, dict):
        if is_list(size) or (name != "Detr" and config.get("default_to_square", True)):
            return {"scaled": _read(config, "size", _read_sides)}, None
        cap = config["max_size"] if name == "Detr" else None
        size = {"shortest_edge": size, "longest_edge": cap}
    sides = _read({"size": size}, "size", _read_named_sides)
    if name == "ConvNext" and sides.keys() == {"shortest_edge"}:
        side = sides["shortest_edge"]
        if side >= _CONVNEXT_STRETCHES_FROM:
            return {"scaled": [side, side]}, None
        return {"short_side": int(side / _read(config, "crop_pct", _read_share))}, [side, side]
    if name == "Sam" and "longest_edge" in sides:
        return {"long_side": sides["longest_edge"]}, None
    if name not in ("ConvNext", "Sam"):
        if sides.keys() == {"height", "width"}:
            return {"scaled": [sides["height"], sides["width"]]}, None
        if sides.keys() == {"shortest_edge"}:
            return {"short_side": sides["shortest_edge"]}, None
        if sides.keys() == {"shortest_edge", "longest_edge"}:
            return {"short_side": sides["shortest_edge"], "long_side": sides["longest_edge"]}, None
    raise _refusal("size", size, f"no letterbox field scales as {name}'s processor does by those keys")


def _range_of_sides(rule: Fields) -> tuple[list[int], list[int]]:
    """The least and the most `[height, width]` that any picture is scaled to."""
    if "scaled" in rule:
        return rule["scaled"], rule["scaled"]
    if "long_side" in rule:
        return [1, 1], [rule["long_side"]] * 2
    return [rule.get("short_side", 1)] * 2, [MAX_SIDE] * 2


def _normalization(config: Mapping[str, Any]) -> Fields:
    mean, std = [0.0], [1.0]
    if _does(config, "do_normalize"):
        mean, std = _read(config, "image_mean", _read_channels), _read(config, "image_std", _read_channels)
    if _does(config, "do_convert_rgb") or not _does(config, "do_normalize"):  # Three entries make a grey image RGB.
        mean, std = (each * 3 if len(each) == 1 else each for each in (mean, std))
    factor = _read(config, "rescale_factor", _read_positive) if _does(config, "do_rescale") else 1
    return _as_fractions(mean, std, 255 * factor, "image_mean")


def _as_fractions(mean: list[float], std: list[float], white: float, key: str) -> Fields:
    """`white` is what level 255 is before the processor normalizes it."""
    fractions = {"mean": [each / white for each in mean], "std": [each / white for each in std]}
    if are_in_levels(tuple(fractions["mean"]), tuple(fractions["std"])):
        raise _refusal(key, mean, f"that and its std are on another scale than the pixels, which run to {white:g}")
    return {name: each[0] if len(each) == 1 else each for name, each in fractions.items()}


def _does(config: Mapping[str, Any], step: str) -> bool:
    return config.get(step) is not None and _read(config, step, read_boolean)


def _read(config: Mapping[str, Any], key: str, reader: Callable[[Any], _T]) -> _T:
    if config.get(key) is None:
        raise InvalidRequest(f"{key} is required", key)
    try:
        return reader(config[key])
    except ValueError as error:
        raise InvalidRequest(f"{key} {error}", key) from None


def _read_named_sides(value: dict[str, Any]) -> dict[str, int]:
    return {key: read_side(side) for key, side in value.items() if side is not None}


def _read_sides(value: Any) -> list[int]:
    if isinstance(value, dict):
        value = [value[key] for key in ("height", "width") if key in value]
    sides = read_list(value, read_side) if is_list(value) else [read_side(value)] * 2
    if len(sides) != 2:
        raise ValueError("must give a height and a width")
    return sides


def _read_channels(value: Any) -> list[float]:
    numbers = read_list(value, read_real) if is_list(value) else [read_real(value)]
    if not numbers:
        raise ValueError("must not be empty")
    return numbers


def _read_positive(value: Any) -> float:
    if (number := read_real(value)) < 1e-30:
        raise ValueError(f"must be above 0, not {number:g}")
    return number


def _read_share(value: Any) -> float:
    if (number := _read_positive(value)) > 1:
        raise ValueError(f"must be at most 1, not {number:g}")
    return number


def _refusal(key: str, value: Any, cause: str) -> InvalidRequest:
    return InvalidRequest(f"{key[:40]!r} is {repr(value)[:80]}, but {cause}", key[:40])
