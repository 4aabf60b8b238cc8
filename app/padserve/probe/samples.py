"""The inputs that the metadata lists, and the user's samples held to them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from padserve.core.dtypes import Array, find_dtype, lookup_dtype
from padserve.core.plan import OPEN
from padserve.errors import InvalidRequest, PadError
from padserve.formats.arrays import dtype_name
from padserve.formats.descriptions import Description
from padserve.formats.open_inference import Signature, datatype
from padserve.gateway.request import count_rows
from padserve.gateway.trials import Tensors
from padserve.probe.subject import ProbeError


def read_samples(metadata: Description, given: Mapping[str, Tensors]) -> tuple[list[Signature], list[Tensors]]:
    """The model's inputs, and the samples in their dtypes. `given` has each sample by the name of its file."""
    samples = {path: {name: _as_bytes(array) for name, array in sample.items()} for path, sample in given.items()}
    signatures = list(metadata.inputs) or _signatures_of(list(samples.values()))
    for each in signatures:
        if not each.shape:
            raise ProbeError(f"the input {each.name} has no axis for the rows of a batch")
    read = []
    for path, sample in samples.items():
        try:
            read.append(_held_to({each.name: each for each in signatures}, sample))
        except PadError as error:
            raise error.within(path) from None
    return signatures, read


def numpy_dtype(signature: Signature) -> np.dtype[Any]:
    return np.dtype(object) if signature.datatype == "BYTES" else find_dtype(signature.datatype, signature.name).numpy


def _as_bytes(array: Array) -> Array:
    if array.dtype.kind not in "US":
        return array
    return (np.strings.encode(array) if array.dtype.kind == "U" else array).astype(object)


def _signatures_of(samples: Sequence[Tensors]) -> list[Signature]:
    arrays = {name: array for sample in samples for name, array in sample.items()}
    return [Signature(name, datatype(dtype_name(array)), [OPEN] * array.ndim) for name, array in arrays.items()]


def _held_to(signatures: Mapping[str, Signature], sample: Tensors) -> Tensors:
    held = {}
    for name, array in sample.items():
        if name not in signatures:
            raise InvalidRequest(f"the model has no input {name!r}, but only {', '.join(signatures)}")
        listed, dtype = signatures[name], numpy_dtype(signatures[name])
        sizes = zip(listed.shape[1:], array.shape[1:], strict=False)
        if array.ndim != len(listed.shape) or not array.size or any(size not in (OPEN, own) for size, own in sizes):
            raise InvalidRequest(f"{name} has the shape {list(array.shape)}, and the model takes {listed.shape}")
        if array.dtype.hasobject != dtype.hasobject or not (dtype.hasobject or lookup_dtype(array.dtype)):
            raise InvalidRequest(f"{name} is {dtype_name(array)}, and the model takes {listed.datatype}")
        held[name] = array.astype(dtype)
    count_rows(held)
    return held
