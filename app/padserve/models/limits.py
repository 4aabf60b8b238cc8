"""What a model file may ask of its reader. Real models stay far below all of these."""

import math
from collections.abc import Sequence

from padserve.errors import TooLarge

MAX_PAD_OPERATORS = 4096
MAX_GRAPH_ITEMS = 250_000
"""The most of each kind (operators, tensors, buffers, subgraphs), with a shared one counted at each use."""
MAX_SCALES = 1_000_000
"""Per-channel scales in one reply."""
MAX_FOLDS = 20_000
"""Inputs and outputs of the TFLite operators that are run to work out constants."""
MAX_ONNX_SECONDS = 8
"""This counts processor time, so that a busy host refuses nothing that an idle one reads."""
MAX_ONNX_SPARE_BYTES = 384 << 20
"""Memory for the ONNX reader's process, beyond the file and its parsed form."""
MAX_CONFIG_BYTES = 4 << 20
"""Of a Hugging Face config. One that names 21,000 classes takes half of that."""

MAX_CONSTANT_ELEMENTS = 4096
"""A larger tensor is neither read nor computed."""
MAX_TENSOR_RANK = 64
"""NumPy's limit. A longer shape counts as damage in a TFLite file, and as unknown in an ONNX file."""
MAX_NAME_LENGTH = 1024
"""A longer name is cut."""


def is_small(shape: Sequence[int | None] | None) -> bool:
    """Whether the shape is fully known, and a tensor of it is small enough to read or compute."""
    return shape is not None and None not in shape and math.prod(filter(None, shape)) <= MAX_CONSTANT_ELEMENTS


def check_count(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise TooLarge(f"the model has more than {limit:,} {things}, which is the limit")
