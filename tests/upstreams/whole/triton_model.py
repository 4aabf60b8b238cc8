"""Triton's door to models.py. Each version's model.py is a link to this."""

import sys
from pathlib import Path

import triton_python_backend_utils as triton

sys.path.insert(0, str(Path(__file__).resolve().parent))
import models


class TritonPythonModel:
    def initialize(self, arguments):
        self.version = arguments["model_version"]
        self.run = models.scale if arguments["model_name"] == "scale" else models.classes

    def execute(self, requests):
        answers = [self.run(self.version, **{x.name(): x.as_numpy() for x in request.inputs()}) for request in requests]
        return [triton.InferenceResponse([triton.Tensor(*pair) for pair in answer.items()]) for answer in answers]
