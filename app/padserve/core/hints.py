"""What to tell someone who gave a key that does not exist."""

from collections.abc import Collection
from difflib import get_close_matches

from padserve.errors import InvalidRequest

_ELSEWHERE = {
    "pad_value": ("constant_values", "constant_value", "value", "padding_value", "fill", "fill_value", "cval", "color"),
    "paddings": ("pad_width", "pads", "pad"),
    "mode": ("padding_mode", "border_mode", "pad_mode"),
    "axes": ("axis", "dims", "dim"),
    "size": ("new_shape", "imgsz"),
    "upscale": ("scaleup",),
    "dtype": ("datatype", "type"),
}
"""Other libraries' names for our keys."""
OUR_NAMES = {theirs: ours for ours, names in _ELSEWHERE.items() for theirs in names}
_NO_MISSPELLINGS = frozenset(
    {
        "model",
        "models",
        "mode",
        "layers",
        "axes",
        "shape",
        "scale",
        "size",
        "min_shape",
        "max_shape",
        "data",
        "paddings",
        "pad_value",
        *OUR_NAMES,
    }
)
"""These have a meaning of their own, so a key that is merely spelt much like them is not what was meant."""
_LIKENESS = 0.8


def unknown_key(key: object, known: Collection[str]) -> InvalidRequest:
    shown = str(key)[:40].encode(errors="replace").decode()
    guess = _guess(shown.strip().lower(), known)
    hint = f"did you mean {guess!r}? The" if guess else "the"
    return InvalidRequest(f"unknown key {shown!r}; {hint} keys are {', '.join(known)}", shown)


def _guess(word: str, known: Collection[str]) -> str | None:
    if word in known:
        return word
    if word in _NO_MISSPELLINGS:
        return OUR_NAMES[word] if OUR_NAMES.get(word, "") in known else None
    return next(iter(get_close_matches(word, known, 1, _LIKENESS)), None)
