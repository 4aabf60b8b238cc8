"""A request's fields as flat text: a route's query, and a command's flags."""

import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import parse_qsl

from padserve.core.dialects import from_flat
from padserve.core.dtypes import find_dtype
from padserve.core.hints import unknown_key
from padserve.core.numbers import Number, read_number
from padserve.errors import InvalidRequest
from padserve.formats.codecs.json_data import read_float
from padserve.formats.npy import NpyPayload
from padserve.formats.payloads import Payload
from padserve.formats.schemas.requests import PadRequest, Tensor

_Readers = dict[str, Callable[[str], Any]]
_ENTRY = re.compile(r"[^,;\s()\[\]]+")
_MISSING_ENTRY = re.compile(r"(^|,)\s*,")


def _number(text: str) -> Number:
    text = text.strip().lower().replace("e ", "e+")  # a plus sign in a query arrives as a space
    if text in ("true", "false"):
        return text == "true"
    try:
        return read_number(text)
    except ValueError:
        return read_float(text)


def _numbers(text: str) -> list[Number | None]:
    if _MISSING_ENTRY.search(text):
        raise ValueError
    return [None if entry.lower() in ("null", "none") else _number(entry) for entry in _ENTRY.findall(text)]


def _number_or_list(text: str) -> Any:
    numbers = _numbers(text)
    return numbers[0] if len(numbers) == 1 else numbers


def _with_height_first(text: str) -> str:
    """`640x480` is refused, since people write it with the width first."""
    if "x" in text.lower():
        raise InvalidRequest(f"write {text[:40]!r} as HEIGHT,WIDTH, with a comma and the height first")
    return text


def _sides(text: str) -> Any:
    return _number_or_list(_with_height_first(text))


def _value(text: str) -> Any:
    """Two numbers are the parts of a complex one."""
    if "j" in text.lower():
        return complex(text.strip().replace(" ", "+"))  # A plus sign in a query arrives as a space.
    return _numbers(text) if "," in text else _number(text)


def _values(text: str) -> list[Any]:
    return [_value(entry) for entry in text.split(",")] if "j" in text.lower() else _numbers(text)


def _rows(text: str) -> list[list[Number | None]]:
    """Semicolons or brackets part the rows. Without those, the numbers go four to a row."""
    rows = [row for part in re.split(r"[;\])\n]", text) if (row := _numbers(part.strip(" ,")))]
    if len(rows) > 1 and max(map(len, rows)) > 1:
        return rows
    flat = [number for row in rows for number in row]
    if len(flat) < 8 or "[[" in text.replace(" ", "") or text.strip().endswith(";"):
        return [flat] if flat else []
    if len(flat) % 4:
        raise InvalidRequest(f"regions has {len(flat)} numbers; give x0,y0,x1,y1 for each, with ; between them")
    return [flat[first : first + 4] for first in range(0, len(flat), 4)]


def _boolean_or_name(text: str) -> Any:
    return {"true": True, "1": True, "false": False, "0": False}.get(text.strip().lower(), text)


QUERY_FIELDS: _Readers = {
    "dtype": str,
    "shape": lambda text: _numbers(text.lower().replace("x", ",")),
    "scale": _number,
    "zero_point": _number,
    "model": str.strip,
    "backend": str,
    "paddings": _number_or_list,
    "axes": _numbers,
    "dialect": str,
    "mode": str,
    "pad_value": _value,
    "real_pad_value": _value,
    "channel_values": _values,
    "channel_axis": _number,
    "fit_shape": _number_or_list,
    "fit_min_shape": _number_or_list,
    "fit_square": _boolean_or_name,
    "fit_multiple": _number_or_list,
    "fit_remainder": _number_or_list,
    "fit_buckets": _numbers,
    "fit_max_shape": _number_or_list,
    "fit_align": str,
    "fit_crop": _boolean_or_name,
}


LETTERBOX_QUERY_FIELDS: _Readers = {
    "size": _sides,
    "shape": lambda text: _numbers(_with_height_first(text)),
    "format": str,
    "visible": _sides,
    "matrix": str,
    "full_range": _boolean_or_name,
    "regions": _rows,
    "resize": str,
    "interpolation": str,
    "antialias": _boolean_or_name,
    "upscale": _boolean_or_name,
    "short_side": _number,
    "long_side": _number,
    "scaled": _sides,
    "multiple": _sides,
    "align": str,
    "pad_value": _number_or_list,
    "real_pad_value": _number_or_list,
    "background": _number_or_list,
    "reverse_channels": _boolean_or_name,
    "layout": str,
    "mean": _number_or_list,
    "std": _number_or_list,
    "draft": _boolean_or_name,
    "return_mask": _boolean_or_name,
    **{key: QUERY_FIELDS[key] for key in ("dtype", "scale", "zero_point", "model", "backend")},
}


def read_text(key: str, text: str, readers: _Readers = QUERY_FIELDS) -> Any:
    try:
        return readers[key](text)
    except InvalidRequest as error:
        raise error.at(key) from None
    except ValueError:
        kind = "one number" if readers[key] in (_number, _value) else "numbers with commas between them"
        raise InvalidRequest(f"{key} must be {kind}, not {text[:60]!r}", key) from None


def query_pairs(query: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query.decode("latin-1"), keep_blank_values=True)


def read_query(pairs: Iterable[tuple[str, str]], readers: _Readers = QUERY_FIELDS) -> dict[str, Any]:
    """The fields as a request would hold them, but with `dtype`, `shape` and `quantization` at the top."""
    texts: dict[str, str] = {}
    for key, text in pairs:
        key = key.strip().lower()
        if key not in readers:
            raise unknown_key(key, readers)
        joint = ";" if key == "regions" else ","  # HTTP libraries write a list as a repeated key.
        texts[key] = texts[key] + joint + text if key in texts else text
    fields: dict[str, Any] = {}
    for key, text in texts.items():
        value = read_text(key, text, readers)
        group = "fit" if key.startswith("fit_") else "quantization" if key in ("scale", "zero_point") else None
        (fields.setdefault(group, {}) if group else fields)[key.removeprefix("fit_")] = value
    if "paddings" in fields:
        fields["paddings"] = from_flat(fields["paddings"], fields.get("dialect", "numpy"))
    return fields


def to_document(fields: dict[str, Any], payload: Payload) -> dict[str, Any]:
    """The body of `/v1/pad` that means the same as a query. Takes the tensor's fields out of `fields`."""
    tensor: dict[str, Any] = {key: fields.pop(key) for key in ("dtype", "shape", "quantization") if key in fields}
    if isinstance(payload, NpyPayload):  # The file gives the dtype, which the query may only repeat.
        stated = find_dtype(tensor.setdefault("dtype", payload.dtype.name))
        if stated is not payload.dtype:
            raise InvalidRequest(f"dtype is {stated.name}, but the .npy file holds {payload.dtype.name}", "dtype")
    return {"tensor": {**tensor, "data": payload}, **fields}


def parse_flat(document: dict[str, Any]) -> PadRequest:
    """The tensor is validated on its own, so that no refusal speaks of `tensor`."""
    return PadRequest.parse(document | {"tensor": Tensor.parse(document["tensor"])})


def query_key(field: str | None) -> str | None:
    """The key that stands for a request's field."""
    if field is None:
        return None
    return field.removeprefix("quantization.").replace("fit.", "fit_")
