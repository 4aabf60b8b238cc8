"""A gateway's file beside one version's metadata: what follows from the two, and what clients see of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from padserve.core.descriptor import TensorSpec
from padserve.core.dtypes import DTYPES, Array, lookup_dtype
from padserve.core.letterbox import LetterboxFields
from padserve.core.outline import outline_letterbox
from padserve.core.plan import OPEN
from padserve.errors import UpstreamFailed
from padserve.formats.arrays import dtype_name
from padserve.formats.descriptions import VERSION, Description
from padserve.formats.open_inference import InferCall, InferResult, Signature, datatype
from padserve.formats.payloads import MAX_TENSORS
from padserve.gateway.cutting import ShapeError
from padserve.gateway.disagreements import absent, find_disagreements
from padserve.gateway.grouping import Limits
from padserve.gateway.rule import RuleFile

_DEFAULT_MAX_SIZE = 32


@dataclass
class Agreement:
    file: RuleFile
    metadata: Description = field(default_factory=Description)
    version: str = ""
    """As the upstream is asked for it. Empty for its own choice."""
    why_undescribed: str | None = None
    """Where the upstream gave no metadata."""

    def __post_init__(self) -> None:
        self.rule = rule = self.file.rule
        self.inputs = {tensor.name: tensor for tensor in self.metadata.inputs}
        self.outputs = {tensor.name: tensor for tensor in self.metadata.outputs}
        self.output_names = dict.fromkeys([*self.outputs, *rule.added_outputs] if self.outputs else ())
        """Those that a client may ask for, if that is known."""
        aligned = [name for table in rule.ragged.values() for name in (table.mask, table.positions) if name]
        self._aligned_dtypes = {name: DTYPES[dtype].numpy for name in aligned if (dtype := self.made_dtype(name))}
        self.content_markers = rule.content_markers if rule.audit.needs_proof else []
        self.default_priority = _default_priority(self.metadata.upstream_config)
        self.limits, self.limit_warning = self._find_limits()
        """The warning is for a file that allows larger batches than the upstream does."""
        blame = f"{self.file.file} disagrees with the upstream's metadata: "
        self.fault = next(
            (blame + each for each in find_disagreements(rule, self.inputs, self.outputs, self.limits)), None
        )
        """No request can be served while there is one."""
        unlisted = [item for item in rule.made_inputs.items() if self.inputs and item[0] not in self.inputs]
        self.input_warning = next((blame + absent(key, name, self.inputs) for name, key in unlisted), None)
        """An input that the gateway makes is not listed. It is sent all the same, and may explain a refusal."""

    def made_dtype(self, name: str) -> str | None:
        dtype = lookup_dtype(self.inputs[name].datatype) if name in self.inputs else None
        return dtype.name if dtype else None

    def conversions(self, inputs: Mapping[str, Array]) -> dict[str, np.dtype[Any]]:
        """A client's own masks and positions that are not in the upstream's dtype, each with that dtype."""
        return {
            name: dtype
            for name, dtype in self._aligned_dtypes.items()
            if name in inputs and inputs[name].dtype != dtype and inputs[name].dtype.kind not in "Oc"
        }

    def has_empty_row(self, inputs: Mapping[str, Array]) -> bool:
        """Whether a client's own mask or length marks no content in some row, where that matters to a proof.

        A model's answer to such a row is arbitrary, and comparing it would end the batching for all clients.
        """
        for name in self.content_markers:
            if (marker := inputs.get(name)) is not None:
                if not np.count_nonzero(marker):
                    return True
                if marker.ndim and len(marker) > 1 and not marker.reshape(len(marker), -1).any(axis=1).all():
                    return True
        return False

    def has_empty_input(self, inputs: Mapping[str, Array]) -> bool:
        """The same for a ragged input with no elements, which a batch would give a mask of zeros."""
        return self.rule.audit.needs_proof and any(not x.size for name, x in inputs.items() if name in self.rule.ragged)

    def may_send_whole(self, rows: int) -> bool:
        """Whether the upstream may take a request of more rows than a batch has."""
        return not self.limits.sizes and rows <= (self.metadata.max_batch_size or rows)

    def has_column_of(self, name: str) -> bool:
        return name in self.inputs and len(self.inputs[name].shape) == 2

    def description(self) -> Description:
        """The upstream's, with the ragged axes open and the made inputs optional."""
        rule, metadata, inputs = self.rule, self.metadata, []
        for name, tensor in self.inputs.items():
            if name in rule.letterboxes:
                inputs.append(_for_letterbox(name, rule.letterboxes[name]))
            elif name in rule.made_inputs:
                is_aligned = name in self._aligned_dtypes
                opened = _opened(tensor, list(range(len(tensor.shape))) if is_aligned else [])
                inputs.append(opened._replace(is_optional=True))
            else:
                inputs.append(_opened(tensor, rule.ragged[name].changed_axes if name in rule.ragged else []))
        outputs = [_opened(tensor, rule.cut_axes(name)) for name, tensor in self.outputs.items()]
        outputs += rule.added_outputs.values()
        has_batch_axis = metadata.max_batch_size or not metadata.upstream_config
        return replace(
            metadata,
            name=self.file.name,
            inputs=inputs,
            outputs=outputs,
            versions=metadata.versions or [self.version or VERSION],
            max_batch_size=self.limits.max_size if has_batch_axis else 0,
        )

    def checked(self, reply: InferResult, call: InferCall) -> InferResult:
        """The reply with its version filled in. Raises `UpstreamFailed` if it is not as the metadata says."""
        if self.version and reply.version not in ("", self.version):
            raise UpstreamFailed(
                f"the upstream was asked for version {self.version}, and version {reply.version} answered"
            )
        for name in (*self.outputs, *self.rule.outputs):
            if name not in reply.outputs and (name in call.wanted or not call.wanted):
                raise ShapeError(f"the upstream's reply has no output {name}")
        if call.wanted and call.wanted.keys() < reply.outputs.keys():  # Some servers give all, whichever are named.
            outputs = {name: array for name, array in reply.outputs.items() if name in call.wanted}
            parameters = {name: own for name, own in reply.output_parameters.items() if name in call.wanted}
            reply = reply._replace(outputs=outputs, output_parameters=parameters)
        for name, array in reply.outputs.items():
            listed = None if name in call.output_parameters else self.outputs.get(name)
            if listed and not _is_as_listed(array, listed):
                raise ShapeError(
                    f"the upstream gave {name} as {datatype(dtype_name(array))} {list(array.shape)}, "
                    f"but its metadata says {listed.datatype} {listed.shape}"
                )
        return reply._replace(version=reply.version or self.version or VERSION)

    def _find_limits(self) -> tuple[Limits, str | None]:
        table, limit, warning = self.rule.batch, self.metadata.max_batch_size, None
        sizes = sorted(table.sizes or ())
        max_size = table.max_size or max(sizes, default=0) or min(limit, MAX_TENSORS) or _DEFAULT_MAX_SIZE
        if 0 < limit < max(sizes, default=max_size):
            key = "sizes" if sizes else "max_size"
            sizes = [size for size in sizes if size <= limit]
            max_size = min(max_size, max(sizes, default=limit))
            warning = f"{self.file.file}: batch.{key} is past the upstream's max_batch_size of {limit}, which caps it"
        return Limits(max_size, sizes, table.max_elements), warning


def _default_priority(config: Mapping[str, Any]) -> float:
    """Triton's level for a request that names none. Without one, such a request goes last."""
    batching = config.get("dynamic_batching")
    level = str(batching.get("default_priority_level")) if isinstance(batching, dict) else ""
    return (int(level) if level.isdecimal() else 0) or math.inf


def _is_as_listed(array: Array, listed: Signature) -> bool:
    """Rows aside. MLServer gives `[rows, 1]` where it lists `[-1]`, so a last axis of 1 may come or go."""
    dtype = lookup_dtype(listed.datatype)
    if array.dtype != (dtype.numpy if dtype else object) and (dtype or listed.datatype == "BYTES"):
        return False
    if not listed.shape:
        return True
    pairs = zip_longest(array.shape[1:], listed.shape[1:], fillvalue=1)
    return abs(array.ndim - len(listed.shape)) <= 1 and all(wanted in (OPEN, length) for length, wanted in pairs)


def _for_letterbox(name: str, letterbox: LetterboxFields) -> Signature:
    """Any format but `packed` is for pixels alone."""
    if letterbox.format == "packed":
        return Signature(name, "BYTES", [OPEN, 1])
    return Signature(name, "UINT8", [OPEN, *outline_letterbox(TensorSpec(), letterbox)[0]])


def _opened(tensor: Signature, axes: list[int]) -> Signature:
    rank = len(tensor.shape)
    shape = [OPEN if not axis or axis in axes or axis - rank in axes else tensor.shape[axis] for axis in range(rank)]
    return tensor._replace(shape=shape)
