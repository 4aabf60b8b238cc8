"""The tables of a gateway model's file."""

import os
import re
import ssl
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StrictStr, field_validator, model_validator

from padserve.core.batch import Collation
from padserve.core.descriptor import TensorSpec
from padserve.core.layer import VALUE_FIELDS, Border
from padserve.core.outline import outline_letterbox
from padserve.core.schema import (
    Axes,
    Boolean,
    Integer,
    PerAxis,
    Schema,
    at_least,
    choice,
    for_each_axis,
    read_as,
    read_integer,
    read_list,
)
from padserve.errors import InvalidRequest
from padserve.formats.payloads import MAX_TENSORS
from padserve.formats.urls import read_urls
from padserve.models.kinds import LetterboxTable

MADE_KEYS = ("mask", "positions", "lengths", "fractions")
"""Each names an input that the gateway makes. The first two are as long as their input, the others one number a row."""
FORMULA_KEYS = ("factor", "offset", "stride")
PLAIN_VERSION = re.compile(r"\w[\w.+-]{0,127}", re.ASCII)
_LARGEST_TERM = 1 << 24
_OWN_KEYS_OF_A_LIKE = {"like", "mode", "channel_axis", *VALUE_FIELDS}
_Name = Annotated[StrictStr, Field(min_length=1)]
_OnDrift = Literal["log", "isolate"]


def _read_size(value: Any) -> int:
    if not 1 <= (size := read_integer(value)) <= MAX_TENSORS:
        raise ValueError(f"must be from 1 to {MAX_TENSORS}, not {size}")
    return size


def _read_version(value: Any) -> str:
    if type(value) not in (str, int) or not PLAIN_VERSION.fullmatch(version := str(value).strip()):
        raise ValueError('must be a version\'s number or name, such as 2 or "v1.0"')
    return version


class UpstreamTable(Schema):
    url: Annotated[tuple[str, ...], read_as(read_urls, str | list[str])] = ()
    """The replicas. With none, they are those of `--upstream`."""
    default_url: Annotated[tuple[str, ...], read_as(read_urls, str | list[str])] = ()
    """The replicas where there is no `url` and no `--upstream`. `probe` writes the server that it tried here."""
    model: _Name | None = None
    version: Annotated[str, read_as(_read_version, str | int)] = ""
    api_key_env: _Name | None = None
    ca_file: _Name | None = None
    binary: Boolean | None = None
    timeout: float = Field(30, gt=0, le=86_400, strict=True)
    concurrency: Annotated[Integer, at_least(1)] = 2

    @field_validator("url", "default_url")
    @classmethod
    def _name_one(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        if not urls:
            raise ValueError("is an empty list; leave it out to use --upstream")
        return urls

    @field_validator("api_key_env")
    @classmethod
    def _find_key(cls, variable: str) -> str:
        key = os.environ.get(variable, "").strip()
        if not key or not (key.isascii() and key.isprintable()):
            raise ValueError("names a variable that is not set, or does not hold a key on one line")
        return variable

    @field_validator("ca_file")
    @classmethod
    def _find_certificates(cls, path: str) -> str:
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            raise ValueError(f"must be a file of PEM certificates, and {path} is not: {error.strerror}") from None
        return path

    @property
    def names_a_server(self) -> bool:
        return bool(self.url or self.default_url)

    @property
    def api_key(self) -> str | None:
        return self.api_key_env and os.environ[self.api_key_env].strip()


class BatchTable(Schema):
    max_size: Annotated[int, read_as(_read_size, int)] | None = None
    max_elements: Annotated[Integer, at_least(1)] | None = None
    max_wait_ms: float = Field(2, ge=0, le=60_000, strict=True)
    sizes: Annotated[list[int], read_as(lambda value: read_list(value, _read_size, None), list[int])] | None = None
    ignore_headers: list[_Name] | None = None
    """In lower case. Requests that differ only in these share a batch, which is sent without them."""
    ignore_parameters: list[_Name] | None = None
    """Parameters of a reply, such as a timing, that are neither compared nor given to a batch's clients."""

    @field_validator("ignore_headers")
    @classmethod
    def _spell_as_http_does(cls, names: list[str]) -> list[str]:
        return [name.strip().lower() for name in names]

    @model_validator(mode="after")
    def _fit_the_sizes(self) -> Self:
        if self.sizes == []:
            raise InvalidRequest("sizes is empty; leave it out for a model that takes any number of rows", "sizes")
        if self.sizes and self.max_size and self.max_size > max(self.sizes):
            raise InvalidRequest(
                f"max_size {self.max_size} is past the largest of sizes, {max(self.sizes)}", "max_size"
            )
        return self


class AuditTable(Schema):
    every: Annotated[Integer, at_least(0)] = 200
    tolerance: float | None = Field(None, ge=0, strict=True, allow_inf_nan=False)
    """None stands for each output's default."""
    on_drift: Annotated[_OnDrift, choice(_OnDrift)] = "isolate"

    @cached_property
    def needs_proof(self) -> bool:
        """Otherwise the file's owner has asked for batches whatever they do to the answers."""
        return self.every > 0 and self.on_drift == "isolate"


def _check_axes(axes: list[int] | None) -> None:
    if axes is not None and (not axes or 0 in axes or len(set(axes)) < len(axes)):
        raise InvalidRequest(
            f"axes must name one axis or more, each once, and not 0, the batch axis; not {axes}", "axes"
        )


class InputTable(Border):
    mask: _Name | None = None
    positions: _Name | None = None
    lengths: _Name | None = None
    fractions: _Name | None = None
    trim: Boolean = False
    like: _Name | None = None
    letterbox: LetterboxTable | None = None

    @model_validator(mode="after")
    def _be_of_one_kind(self) -> Self:
        if self.letterbox:
            self._check_letterbox(self.letterbox)
        elif self.like:
            for key in sorted(self.model_fields_set - _OWN_KEYS_OF_A_LIKE):
                raise InvalidRequest(f"{key} cannot stand beside like, which takes it from {self.like}", key)
        else:
            self._check_ragged()
        return self

    def _check_letterbox(self, letterbox: LetterboxTable) -> None:
        for key in sorted(self.model_fields_set - {"letterbox", "mask"}):
            raise InvalidRequest(f"{key} is for a ragged input, and cannot stand beside letterbox", key)
        if letterbox.multiple:
            raise InvalidRequest("letterbox.multiple is refused: a batch has one canvas, of size", "letterbox.multiple")
        outline_letterbox(TensorSpec(), letterbox)

    def _check_ragged(self) -> None:
        if self.axes is None:
            raise InvalidRequest("axes is required, to say which are ragged; or give like, or letterbox", "axes")
        _check_axes(self.axes)
        for key in ("positions", "lengths", "fractions", "trim"):
            if getattr(self, key) and len(self.axes) > 1:
                raise InvalidRequest(f"{key} is for one ragged axis, and axes has {len(self.axes)}", key)
        if self.trim and not self.mask:
            raise InvalidRequest("trim needs a mask, which tells it what the client added", "trim")
        if self.fit:
            self.fit.targets([0] * len(self.axes), range(len(self.axes)), axes_given=True)

    @cached_property
    def collation(self) -> Collation:
        """For items that keep the batch axis, with a length of 1, so that axes have the file's numbers."""
        return Collation.model_construct(**{key: getattr(self, key) for key in Border.model_fields})

    @property
    def changed_axes(self) -> list[int]:
        if self.letterbox:
            return [2, 3] if self.letterbox.layout == "chw" else [1, 2]
        return self.axes or []

    @property
    def align(self) -> str:
        """Where the content sits."""
        placed = self.letterbox or self.fit
        return placed.align if placed else "start"

    def uncropped(self, length: int) -> int:
        """How much of a client's length on the one ragged axis is left once `fit` has cropped it."""
        return min(length, *self.padded_lengths([length])) if self.fit and self.fit.crop else length

    def padded_lengths(self, lengths: list[int]) -> list[int]:
        """What `fit` makes of these, one for each of `axes`. Past its limit, that is the limit."""
        if self.fit is None:
            return lengths
        return self.fit.model_copy(update={"crop": True}).targets(lengths, range(len(lengths)), axes_given=True)


class Formula(NamedTuple):
    """An output's length along one axis, for its input's."""

    factor: int
    offset: int
    stride: int

    def of(self, length: int) -> int:
        return max(0, (length * self.factor + self.offset) // self.stride)


class OutputTable(Schema):
    unpad: _Name | None = None
    length: _Name | None = None
    axes: Axes | None = None
    factor: Annotated[PerAxis, at_least(1)] | None = None
    offset: PerAxis | None = None
    stride: Annotated[PerAxis, at_least(1)] | None = None

    @model_validator(mode="after")
    def _take_one_way(self) -> Self:
        if (self.unpad is None) == (self.length is None):
            raise InvalidRequest("give one of unpad and length", "unpad")
        _check_axes(self.axes)
        if self.length and len(self.axes or ()) != 1:
            raise InvalidRequest("with length, axes must name the one axis to cut", "axes")
        if self.length and self.formula_keys:
            raise InvalidRequest(f"{self.formula_keys[0]} goes with unpad, not with length", self.formula_keys[0])
        return self

    @property
    def formula_keys(self) -> list[str]:
        return [key for key in FORMULA_KEYS if getattr(self, key) is not None]

    def formulas(self, count: int) -> list[Formula]:
        """One for each of `count` axes, or none where the output is cut in proportion."""
        if not self.formula_keys:
            return []
        terms = []
        for key, default in zip(FORMULA_KEYS, (1, 0, 1), strict=True):
            given = getattr(self, key)
            terms.append(for_each_axis(default if given is None else given, count, key))
            if max(map(abs, terms[-1])) > _LARGEST_TERM:
                raise InvalidRequest(f"{key} is past the limit of {_LARGEST_TERM}", key)
        return list(map(Formula, *terms))
