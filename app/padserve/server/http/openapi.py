"""The OpenAPI document, made from the very schemas that validate the bodies."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic.json_schema import models_json_schema

from padserve import __version__
from padserve.core.schema import Schema
from padserve.errors import SERVER_ERRORS
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.schemas.replies import Error
from padserve.server.http.endpoint import Endpoint

_PATH_EXAMPLES = {"name": "pad", "version": "1"}
BINARY = {"schema": {"type": "string", "format": "binary"}}
MEAN = (
    "One number, or one for each output channel, with a float dtype or quantization. A value is "
    "(level / 255 - mean) / std; with a mean above 1 in every channel, or a mean of 0 and a std of 16 or more, it is "
    "(level - mean) / std"
)
_INHERITED_FIELDS = {
    ("Tensor", "shape"): "Lengths, outermost first. One may be -1, for the data to decide. A list may go without it",
    ("LetterboxRequest", "mean"): MEAN,
    ("LetterboxRequest", "std"): "As for mean",
}
"""Descriptions of fields that the requests share with the library, which has docstrings in their place."""
_HEADERS = {
    "Dtype": "The type of the output's elements, which are little-endian and in C order",
    "Shape": "The output's lengths, outermost first, with commas between them",
    "Paddings": "Before and after for each axis. For a letterbox: top, bottom, left, right; negative where it cut",
    "Scale": "scale_y, scale_x: the scaled side over the region's",
    "Source-Shape": "The whole picture's height and width",
    "Region": "x0, y0, x1, y1 of the part of the picture that was scaled",
    "Backend": "The backend that ran it",
}


def query_of(names: Iterable[str], example: Mapping[str, str], meanings: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"name": name, "in": "query", "schema": {"type": "string"}}
        | ({"example": example[name]} if name in example else {})
        | ({"description": meanings[name]} if name in meanings else {})
        for name in names
    ]


def headers_of(*names: str) -> dict[str, Any]:
    return {f"Padserve-{name}": {"schema": {"type": "string"}, "description": _HEADERS[name]} for name in names}


def build_document(endpoints: Sequence[Endpoint], has_key: bool) -> dict[str, Any]:
    schemas: dict[type[Schema], None] = dict.fromkeys(
        [Error, *(s for e in endpoints for s in (e.request, e.reply) if s)]
    )
    _, definitions = models_json_schema(
        [(s, "validation") for s in schemas], ref_template="#/components/schemas/{model}"
    )
    for (schema, field), description in _INHERITED_FIELDS.items():
        definitions["$defs"][schema]["properties"][field]["description"] = description
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        if endpoint.summary:
            paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, has_key)
    components = {"schemas": definitions["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    info = {"title": "padserve", "version": __version__, "description": "Tensor padding as a remote accelerator."}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": components}


def _content(schema: type[Schema] | None, media_types: Sequence[bytes]) -> dict[str, Any]:
    shape = {"$ref": f"#/components/schemas/{schema.__name__}"} if schema else {"type": "object"}
    return {media_type.decode(): {"schema": shape} for media_type in media_types}


def _operation(endpoint: Endpoint, has_key: bool) -> dict[str, Any]:
    group = endpoint.path.split("/")[1]
    media_types = [JSON.media_type] if group == "v2" else [JSON.media_type, MSGPACK.media_type]
    codes: dict[str, list[str]] = {}
    for error in SERVER_ERRORS:
        if endpoint.method == "POST" or error.status in (401, 404, 503):
            codes.setdefault(str(error.status), []).append(error.code)
    operation: dict[str, Any] = {
        "operationId": "_".join(re.findall(r"\w+", endpoint.path)),
        "summary": endpoint.summary,
        "description": inspect.getdoc(endpoint.handle) or "",
        "tags": [{"v1": "padserve", "v2": "Open Inference"}.get(group, "operations")],
        "parameters": [
            {
                "name": name,
                "in": "path",
                "required": True,
                "schema": {"type": "string"},
                "example": _PATH_EXAMPLES[name],
            }
            for name in re.findall(r"{(\w+)}", endpoint.path)
        ],
        "security": [{"key": []}] if has_key and not endpoint.is_open else [],
    }
    if endpoint.request:
        content = _content(endpoint.request, media_types)
        content[JSON.media_type.decode()]["example"] = endpoint.example
        operation["requestBody"] = {"required": True, "content": content}
    is_document = endpoint.reply or "200" not in endpoint.openapi.get("responses", {})
    responses = {
        "200": {"description": "Success", "content": _content(endpoint.reply, media_types) if is_document else {}},
        **{s: {"description": " or ".join(c), "content": _content(Error, [JSON.media_type])} for s, c in codes.items()},
    }
    return _merged(operation | {"responses": responses}, endpoint.openapi)


def _merged(base: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    both = {key: _merged(base[key], more[key]) for key in more if isinstance(base.get(key), dict)}
    return base | more | both
