"""What all request schemas share: strict keys, forgiving spelling, and refusals as `InvalidRequest`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
    model_validator,
)

from padserve.core.hints import unknown_key
from padserve.core.numbers import read_number
from padserve.errors import InvalidRequest, TooLarge
from padserve.loading import LOADING

MAX_RANK = 8
_INTEGER_LIMIT = 1 << 64
_T = TypeVar("_T")


class Schema(BaseModel):
    """Build instances from outside input with `parse`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, protected_namespaces=())
    null_refused: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def parse(cls, fields: Any) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise to_refusal(error) from None

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """pydantic calls this at a schema's first use, and then imports modules and holds a lock of its own."""
        with LOADING:
            return super().model_rebuild(**options)

    def to_json(self) -> dict[str, Any]:
        """The fields that were given, as a request would hold them."""
        return self.model_dump(exclude_unset=True, exclude_none=True)

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        known = cls.__pydantic_fields__
        if not fields.keys() <= known.keys():
            raise unknown_key(next(key for key in fields if key not in known), known)
        return {key: value for key, value in fields.items() if value is not None or key in cls.null_refused}


def to_refusal(error: ValidationError) -> InvalidRequest:
    """The first of pydantic's findings as one sentence. It never quotes the input, which may be tensor data."""
    first = error.errors(include_url=False, include_input=False)[0]
    path = ".".join(map(str, first["loc"]))
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, InvalidRequest):
        return cause.within(path) if path else cause
    if cause is not None:
        sentence = str(cause)
    elif first["type"] == "missing":
        sentence = "is required"
    elif first["type"] in ("model_type", "dict_type", "model_attributes_type"):
        sentence = "must be a map of keys to values"
    else:
        sentence = "is wrong: " + first["msg"][0].lower() + first["msg"][1:]
    return InvalidRequest(f"{path or 'the request'} {sentence}", path or None)


def read_integer(value: Any) -> int:
    if type(value) is int and -_INTEGER_LIMIT < value < _INTEGER_LIMIT:
        return value
    value = read_number(value)
    if isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()):
        raise ValueError(f"must hold whole numbers, not {value}")
    value = int(value)
    if abs(value) >= _INTEGER_LIMIT:
        raise TooLarge(f"a size or an amount of {value.bit_length()} bits is past the limit of 64 bits")
    return int(value)


def is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0


def read_list(value: Any, read_item: Callable[[Any], _T], longest: int | None = MAX_RANK) -> list[_T]:
    if not is_list(value):
        raise ValueError(f"must be a list, not {type(value).__name__}")
    if longest is not None and len(value) > longest:
        raise ValueError(f"has {len(value)} entries, but at most {longest} belong (the rank is at most {MAX_RANK})")
    return list(map(read_item, value))


def read_integers(value: Any) -> list[int]:
    return read_list(value, read_integer)


def read_one_or_more(value: Any) -> list[int]:
    return read_integers(value) if is_list(value) else [read_integer(value)]


def read_boolean(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"must be true or false, not {type(value).__name__}")
    return bool(value)


def read_as(reader: Callable[[Any], Any], json_type: Any) -> PlainValidator:
    """Validate a field with `reader`, and document it as `json_type`."""
    return PlainValidator(reader, json_schema_input_type=json_type)


def one_or_list(read_item: Callable[[Any], Any], item_type: Any, longest: int | None = MAX_RANK) -> PlainValidator:
    """Validate a field that is one value or a list of them, each with `read_item`."""

    def read(value: Any) -> Any:
        return read_list(value, read_item, longest) if is_list(value) else read_item(value)

    return read_as(read, item_type | list[item_type])


def choice(names: Any, aliases: Mapping[str, str] | None = None) -> BeforeValidator:
    """Read one of a Literal's names in any letter case."""
    spellings = {name: name for name in get_args(names)} | dict(aliases or {})

    def read(value: Any) -> str:
        name = spellings.get(value.strip().lower()) if isinstance(value, str) else None
        if name is None:
            shown = repr(value[:40]) if isinstance(value, str) else type(value).__name__
            raise ValueError(f"must be one of {', '.join(spellings)}, not {shown}")
        return str(name)

    return BeforeValidator(read)


Integer = Annotated[int, read_as(read_integer, int)]
Integers = Annotated[list[int], read_as(read_integers, list[int])]
Axes = Annotated[list[int], read_as(read_one_or_more, int | list[int])]
PerAxis = Annotated[int | list[int], one_or_list(read_integer, int)]
Boolean = Annotated[bool, read_as(read_boolean, bool)]


def resolve_axes(axes: Sequence[int] | None, rank: int) -> Sequence[int]:
    """The axes counted from the start, in the order given. None stands for all."""
    if axes is None:
        return range(rank)
    resolved = [axis % rank for axis in axes if -rank <= axis < rank]
    if len(resolved) < len(axes):
        raise InvalidRequest(f"axes {axes} are not all within a tensor of rank {rank}", "axes")
    if len(set(resolved)) < len(axes):
        raise InvalidRequest(f"axes {axes} name an axis twice", "axes")
    return resolved


def for_each_axis(value: _T | list[_T], count: int, field: str) -> list[_T]:
    """A list with an entry for each of `count` axes. A single value stands for all."""
    if not isinstance(value, list):
        return [value] * count
    if len(value) != count:
        raise InvalidRequest(f"{field} has {len(value)} entries for {count} axes", field)
    return value


def at_least(least: int) -> AfterValidator:
    def check(value: int | list[int]) -> int | list[int]:
        if min(value if isinstance(value, list) else [value], default=least) < least:
            raise ValueError(f"must be at least {least}, not {value}")
        return value

    return AfterValidator(check)
