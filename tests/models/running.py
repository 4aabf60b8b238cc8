"""Inspects a file, and runs what it finds."""

import math

import numpy as np

import padserve
from padserve.core.dtypes import DTYPES
from padserve.core.layer import Layer
from padserve.models.inspection import inspect_model


def operators(data):
    return inspect_model(data)["operators"]


def only_operator(data):
    (operator,) = operators(data)
    return operator


def sample(dtype, shape):
    """Neighbouring elements differ."""
    return (
        (np.arange(math.prod(shape)) % (2 if dtype == "bool" else 101) + (dtype != "bool"))
        .astype(DTYPES[dtype].numpy)
        .reshape(shape)
    )


def run_operator(operator, tensor, **runtime_inputs):
    quantization = operator["input"].get("quantization")
    return padserve.pad(tensor, **operator["layer"], **runtime_inputs, quantization=quantization, backend="reference")


def check_gives_layer(data, layer):
    operator = only_operator(data)
    assert (operator["layer"], operator["runtime_inputs"]) == (layer, [])
    assert Layer.parse(operator["layer"]).to_json() == layer
