"""Reverses each row within its length, and gives its label in capitals. The label `bad` is refused."""

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests):
        return [answer(**{tensor.name(): tensor.as_numpy() for tensor in request.inputs()}) for request in requests]


def answer(label, samples, lengths):
    if b"bad" in label:
        return triton.InferenceResponse(error=triton.TritonError("a bad label", triton.TritonError.INVALID_ARG))
    turned = np.stack([np.roll(row[::-1], length) for row, [length] in zip(samples, lengths, strict=True)])
    shout = np.array([[text.upper()] for [text] in label], object)
    return triton.InferenceResponse([triton.Tensor("shout", shout), triton.Tensor("reversed", turned)])
