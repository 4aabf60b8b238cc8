"""The rule of a model whose TOML has `[upstream]`: how its requests are padded into a batch, and cut apart again."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, StrictStr, field_validator, model_validator

from padserve.core.batch import Collation
from padserve.core.descriptor import TensorSpec
from padserve.core.layer import Border
from padserve.core.outline import outline_letterbox
from padserve.core.schema import Axes, Integer, Schema, at_least, read_as, read_integer, read_list
from padserve.errors import InvalidRequest
from padserve.formats.grpc import check_installed
from padserve.formats.payloads import MAX_TENSORS
from padserve.models.kinds import LetterboxTable, NamedModel

PLACEMENT_SUFFIX = "_placement"
_DEFAULT_MAX_SIZE = 32
_Name = Annotated[StrictStr, Field(min_length=1)]


def _read_size(value: Any) -> int:
    if not 1 <= (size := read_integer(value)) <= MAX_TENSORS:
        raise ValueError(f"must be from 1 to {MAX_TENSORS}, not {size}")
    return size


class UpstreamTable(Schema):
    url: StrictStr
    model: _Name | None = None
    api_key_env: _Name | None = None
    timeout: float = Field(30, gt=0, le=86_400, strict=True)
    concurrency: Annotated[Integer, at_least(1)] = 2

    @field_validator("url")
    @classmethod
    def _read_url(cls, text: str) -> str:
        url = urlsplit(text.strip())
        if url.scheme not in ("http", "https", "grpc") or not url.hostname or url.port == 0:
            raise ValueError("must begin with http://, https:// or grpc://, and name a host")
        if "@" in url.netloc:
            raise ValueError("must not hold a user or a password; name the key's variable in api_key_env")
        if url.query or url.fragment or "/v2/models/" in url.path or (url.scheme == "grpc" and url.path.strip("/")):
            raise ValueError("must be the server's own address, with no route or query; name its model in model")
        if url.scheme == "grpc":
            check_installed("grpc://")
        return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v2')}"

    @field_validator("api_key_env")
    @classmethod
    def _find_key(cls, variable: str) -> str:
        key = os.environ.get(variable, "").strip()
        if not key or not (key.isascii() and key.isprintable()):
            raise ValueError("names a variable that is not set, or does not hold a key on one line")
        return variable

    @property
    def api_key(self) -> str | None:
        return self.api_key_env and os.environ[self.api_key_env].strip()


class BatchTable(Schema):
    max_size: Annotated[int, read_as(_read_size, int)] | None = None
    max_wait_ms: float = Field(2, ge=0, le=60_000, strict=True)
    sizes: Annotated[list[int], read_as(lambda value: read_list(value, _read_size, None), list[int])] | None = None

    @model_validator(mode="after")
    def _fit_the_sizes(self) -> Self:
        if self.sizes == []:
            raise InvalidRequest("sizes is empty; leave it out for a model that takes any number of rows", "sizes")
        if self.sizes and self.most_rows > max(self.sizes):
            raise InvalidRequest(
                f"max_size {self.max_size} is past the largest of sizes, {max(self.sizes)}", "max_size"
            )
        return self

    @property
    def most_rows(self) -> int:
        return self.max_size or max(self.sizes or [_DEFAULT_MAX_SIZE])


def _check_axes(axes: list[int] | None) -> None:
    if axes is not None and (not axes or 0 in axes or len(set(axes)) < len(axes)):
        raise InvalidRequest(
            f"axes must name one axis or more, each once, and not 0, the batch axis; not {axes}", "axes"
        )


class InputTable(Border):
    mask: _Name | None = None
    lengths: _Name | None = None
    letterbox: LetterboxTable | None = None

    @model_validator(mode="after")
    def _be_ragged_or_a_letterbox(self) -> Self:
        if self.letterbox:
            for key in sorted(self.model_fields_set - {"letterbox"}):
                raise InvalidRequest(f"{key} is for a ragged input, and cannot stand beside letterbox", key)
            if self.letterbox.multiple:
                raise InvalidRequest("letterbox.multiple is refused: a batch has one canvas", "letterbox.multiple")
            outline_letterbox(TensorSpec(), self.letterbox)
            return self
        if self.axes is None:
            raise InvalidRequest("axes is required, to say which are ragged; or give letterbox", "axes")
        _check_axes(self.axes)
        if self.lengths and len(self.axes) > 1:
            raise InvalidRequest(f"lengths is for one ragged axis, and axes has {len(self.axes)}", "lengths")
        if self.fit:
            self.fit.targets([0] * len(self.axes), range(len(self.axes)), axes_given=True)
        return self

    @cached_property
    def collation(self) -> Collation:
        """For items that keep the batch axis, with a length of 1, so that axes have the file's numbers."""
        return Collation.model_construct(**{key: getattr(self, key) for key in Border.model_fields})

    @property
    def changed_axes(self) -> list[int]:
        if self.letterbox:
            return [2, 3] if self.letterbox.layout == "chw" else [1, 2]
        return self.axes or []


class OutputTable(Schema):
    unpad: _Name | None = None
    length: _Name | None = None
    axes: Axes | None = None

    @model_validator(mode="after")
    def _take_one_way(self) -> Self:
        if (self.unpad is None) == (self.length is None):
            raise InvalidRequest("give one of unpad and length", "unpad")
        _check_axes(self.axes)
        if self.length and len(self.axes or ()) != 1:
            raise InvalidRequest("with length, axes must name the one axis to cut", "axes")
        return self


class Rule(Schema):
    upstream: UpstreamTable
    batch: BatchTable = BatchTable.model_construct()
    inputs: dict[str, InputTable] = Field(default_factory=dict)
    outputs: dict[str, OutputTable] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _resolve_names(self) -> Self:
        masks, lengths = ({getattr(table, key) for table in self.inputs.values()} for key in ("mask", "lengths"))
        for made, key in self.made_inputs.items():
            if made in self.inputs or made in masks & lengths:
                raise InvalidRequest(f"{key} makes {made!r}, which the file already uses for another input", key)
        for name, table in self.outputs.items():
            if table.unpad is None:
                continue
            key, source = f"outputs.{name}", self.inputs.get(table.unpad)
            if source is None:
                listed = ", ".join(self.inputs) or "none"
                raise InvalidRequest(
                    f"{key}.unpad is {table.unpad!r}, but the file's inputs are: {listed}", f"{key}.unpad"
                )
            if table.axes and len(table.axes) != len(source.changed_axes):
                raise InvalidRequest(
                    f"{key}.axes is {table.axes}, and the ragged axes of {table.unpad} are {source.changed_axes}",
                    f"{key}.axes",
                )
        return self

    @cached_property
    def made_inputs(self) -> dict[str, str]:
        """Each one's name, and the key that asks for it."""
        return {
            made: f"inputs.{name}.{key}"
            for name, table in reversed(self.inputs.items())
            for key in ("mask", "lengths")
            if (made := getattr(table, key))
        }

    @cached_property
    def letterboxes(self) -> dict[str, LetterboxTable]:
        return {name: table.letterbox for name, table in self.inputs.items() if table.letterbox}

    @cached_property
    def placements(self) -> list[str]:
        """The outputs that the gateway adds."""
        return [name + PLACEMENT_SUFFIX for name in self.letterboxes]

    def upstream_outputs(self, wanted: Collection[str]) -> list[str]:
        """What to ask the upstream for, to give a client these."""
        lengths = [length for name in wanted if name in self.outputs and (length := self.outputs[name].length)]
        return [name for name in (*wanted, *lengths) if name not in self.placements]

    def cut_axes(self, output: str) -> list[int]:
        table = self.outputs[output]
        return table.axes or self.inputs[table.unpad or ""].changed_axes


@dataclass(frozen=True)
class RuleFile(NamedModel):
    does = "stands in front of a model server: call infer, which is POST /v1/infer/NAME"

    file: str
    rule: Rule

    def to_json(self) -> dict[str, Any]:
        """Without the upstream's address and key, which are not the clients' concern."""
        upstream = self.rule.upstream
        about = {"model": upstream.model or self.name, "timeout": upstream.timeout, "concurrency": upstream.concurrency}
        batch = self.rule.batch.model_dump(exclude_none=True) | {"max_size": self.rule.batch.most_rows}
        return super().to_json() | self.rule.to_json() | {"upstream": about, "batch": batch}
