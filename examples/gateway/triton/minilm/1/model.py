"""Triton's door to encoder.py."""

from typing import Any

import triton_python_backend_utils as triton
from encoder import Encoder


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self.encoder = Encoder()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        try:
            outputs = self.encoder(**{tensor.name(): tensor.as_numpy() for tensor in request.inputs()})
        except Exception as error:
            return triton.InferenceResponse(error=triton.TritonError(str(error)))
        return triton.InferenceResponse([triton.Tensor(n, outputs[n]) for n in request.requested_output_names()])
