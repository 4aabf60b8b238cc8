"""Bodies in Triton's binary tensor extension, written and read without padserve's code."""

import json
from typing import Any

import numpy as np

HEADER_LENGTH = "inference-header-content-length"
_DTYPES = {"INT64": np.dtype("int64"), "FP32": np.dtype("float32")}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}


def pack(tensors: dict[str, np.ndarray], key: str, **fields: Any) -> tuple[bytes, int]:
    """The body, and the length of its JSON. `key` is `inputs` or `outputs`."""
    entries = [
        {"name": name, "datatype": _DATATYPES[x.dtype], "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
        for name, x in tensors.items()
    ]
    header = json.dumps({key: entries, **fields}).encode()
    return b"".join([header, *(x.tobytes() for x in tensors.values())]), len(header)


def unpack(body: bytes, header_length: int, key: str) -> dict[str, np.ndarray]:
    tensors, offset = {}, header_length
    for entry in json.loads(body[:header_length])[key]:
        tensors[entry["name"]] = np.ndarray(entry["shape"], _DTYPES[entry["datatype"]], body, offset)
        offset += entry["parameters"]["binary_data_size"]
    return tensors
