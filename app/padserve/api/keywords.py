"""The keywords of a call in process, validated once for each distinct spelling."""

import pickle
from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Annotated, Any, Generic, TypeVar, get_args

from pydantic import Field

from padserve._native import plain_spelling
from padserve.backends.names import LocalBackendName
from padserve.core.cache import BoundedCache
from padserve.core.quantization import Quantization
from padserve.core.schema import Schema, choice
from padserve.errors import InvalidRequest
from padserve.loading import LOADING

_Parsed = TypeVar("_Parsed")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class BackendOptions(Schema):
    """Where a call in process runs."""

    backend: Annotated[LocalBackendName, choice(LocalBackendName)] = "auto"
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None

    def check_backend(self, needed: str, tensor: str) -> None:
        if self.backend not in ("auto", needed):
            raise InvalidRequest(f"{tensor} needs backend {needed}, not {self.backend}", "backend")


_DEFAULT_OPTIONS = BackendOptions.model_construct()


def take_options(fields: dict[str, Any]) -> BackendOptions:
    chosen = take(fields, "backend", "threads")
    return BackendOptions.parse(chosen) if chosen else _DEFAULT_OPTIONS


def to_quantization(quantization: Any) -> Quantization | None:
    try:
        return None if quantization is None else Quantization.parse(quantization)
    except InvalidRequest as error:
        raise error.within("quantization") from None


def spelling(values: Any) -> bytes | None:
    """A cache key for keywords, or None. It tells 1 from True and 0.0 from -0.0. The pickle is never loaded."""
    try:
        return plain_spelling(values) or pickle.dumps(values)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return None


class KeywordCache(Generic[_Parsed]):
    """Calls `parse`, with the keywords that are not None, once for each distinct spelling of them."""

    def __init__(self, parse: Callable[[dict[str, Any]], _Parsed]) -> None:
        self._parse = parse
        self._known: BoundedCache[bytes, _Parsed] = BoundedCache(256)

    def __call__(self, keywords: dict[str, Any]) -> _Parsed:
        key = spelling(keywords)
        if key and (parsed := self._known.get(key)):
            return parsed
        with LOADING:
            parsed = self._parse(given(keywords))
        return self._known.remember(key, parsed) if key else parsed


def spelled_out(function: _Function) -> _Function:
    """Shows `help` and `inspect.signature` each key of the function's `**keywords: Unpack[...]` by name."""
    declared = signature(function)
    *named, keywords = declared.parameters.values()
    for name, annotation in get_args(keywords.annotation)[0].__annotations__.items():
        named.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    function.__signature__ = declared.replace(parameters=named)  # type: ignore[attr-defined]
    return function


def given(keywords: Mapping[Any, Any]) -> dict[Any, Any]:
    """The keywords that are not None. In a Python call, None always means left out."""
    return {name: value for name, value in keywords.items() if value is not None}


def take(keywords: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: keywords.pop(name) for name in names if name in keywords}
