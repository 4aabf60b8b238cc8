"""A tensor's bytes on the host."""

import numpy as np

from padserve.core.dtypes import Array

Memory = Array | memoryview | bytes
"""Bytes in C order at any alignment, or an array of the plan's shape and element width."""


def as_bytes(memory: Memory) -> Array:
    """A flat uint8 view. A strided array is copied."""
    if isinstance(memory, np.ndarray):
        return np.ascontiguousarray(memory).reshape(-1).view(np.uint8)
    return np.frombuffer(memory, np.uint8)
